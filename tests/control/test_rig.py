"""Manual mode, faults of sensors, the status and the report, for agents and policies."""

import copy
import itertools
import math

import gymnasium
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import Oven, agent_for, play, table

from kgp_rl import InputError, Status, Tracking, load_agent, make_agent
from kgp_rl.data.gaps import BRIDGE, bridged

FOLLOW = Tracking([1], [0])
NOISY = {"dead": 1, "noise": 0.05}


@pytest.fixture(scope="module")
def taught():
    env = Oven(**NOISY)
    agent = agent_for(env, 200, agent="auto", objective=FOLLOW, move_penalty=0.01)
    for episode in range(3):
        play(env, env.controller(), episode, agent)
    agent.plan()
    return agent


@pytest.fixture(params=["agent", "policy"])
def actor(request, taught):
    return copy.deepcopy(taught) if request.param == "agent" else taught.policy()


def loop(actor, env, steps, read=lambda x, _: x, override=lambda _: None, first=None):
    """Each step's action as it was proposed, and the status."""
    seen, applied, actions, statuses = read(env.reset(seed=5)[0], 0), first, [], []
    for step in range(steps):
        action = actor.act(seen, step, applied=applied)
        actions.append(action[0])
        statuses.append(actor.status)
        applied = action if override(step) is None else np.array([override(step)])
        after, reward, *_ = env.step(applied)
        after = read(after, step + 1)
        if hasattr(actor, "observe"):
            reward = reward if np.isfinite(after[1]) else math.nan
            actor.observe(seen, applied, reward, after, step=step)
        seen = after
    return np.array(actions), statuses


def reading(steps, value):
    return lambda seen, step: np.array([seen[0], value]) if step in steps else seen


def steps_with(flag, statuses):
    return [step for step, status in enumerate(statuses) if flag & status]


def test_after_a_spell_in_manual_it_does_not_overshoot(actor):
    env = Oven(**NOISY, setpoint=50)
    loop(actor, env, 100, override=lambda step: 15.0 if step < 60 else None)
    assert max(env.true) < 51.5 and abs(np.mean(env.true[-15:]) - 50) < 0.1


@pytest.mark.parametrize("load", [0, 12])
def test_at_step_0_it_takes_over_without_a_bump(actor, load):
    env = Oven(noise=0.05, dead=1, setpoint=48, start=48, load=load)
    env.reset()
    actions, _ = loop(actor, Settled(env), 20, first=[35.0 - load])
    assert np.abs(actions - (35 - load)).max() < 2.5


class Settled(gymnasium.Wrapper):
    def reset(self, **given):
        result = self.env.reset(**given)
        self.env.powers = [x - self.env.load for x in self.env.powers]
        return result


def test_a_baseline_takes_over_from_what_was_applied():
    agent = agent_for(Oven(), 99, agent="auto", objective=FOLLOW, baseline=lambda *_: [80.0])
    actions, statuses = loop(agent, Oven(), 45, override=lambda step: 20.0 if step < 5 else None)
    assert actions[0] == 80 and actions[5] == pytest.approx(20) and actions[-1] == 80
    assert np.diff(actions[5:]).max() < 13 and all(Status.HANDED_BACK in x for x in statuses)


def test_missing_readings_cost_little(actor):
    costs, rng = [], np.random.default_rng(0)
    for lost in set(), {*range(40, 45), *np.flatnonzero(rng.random(150) < 0.1)} - {0}:
        env = Oven(**NOISY)
        statuses = loop(
            copy.deepcopy(actor) if hasattr(actor, "observe") else actor,
            env,
            150,
            reading(lost, math.nan),
        )[1]
        costs.append(np.square(env.true[1:] - env.schedule[:150, 0]).sum())
        assert steps_with(Status.READING_MISSING, statuses) == sorted(lost)
        assert not any(Status.HELD in x for x in statuses)
    assert costs[1] < 1.05 * costs[0]


def test_a_long_outage_holds_and_then_control_resumes(actor):
    env = Oven(**NOISY, setpoint=45)
    actions, statuses = loop(actor, env, 90, reading(range(30, 60), math.inf))
    assert steps_with(Status.HELD, statuses) == list(range(40, 60))
    assert np.ptp(actions[40:60]) < 1e-9 and statuses[-1] == Status.FINE
    assert np.abs(np.subtract(env.true[25:], 45)).max() < 1


@pytest.mark.filterwarnings("ignore::kgp_rl.errors.DataWarning")
@pytest.mark.parametrize(("value", "steps"), [(1e6, 1), (-999, 3), (0, 20), (70, 1)])
def test_an_outlier_is_not_acted_on(actor, value, steps):
    env = Oven(**NOISY, setpoint=45)
    actions, statuses = loop(actor, env, 70, reading(range(30, 30 + steps), value))
    assert steps_with(Status.READING_WILD, statuses) == [30]
    assert steps_with(Status.SENSOR_STUCK, statuses) == list(range(31, 30 + steps))
    assert steps_with(Status.HELD, statuses) == list(range(40, 30 + steps))
    assert np.abs(actions[30 : 30 + steps] - 25 / 0.8).max() < 1  # which holds the oven at 45
    assert np.abs(np.subtract(env.true[25:], 45)).max() < 1 and statuses[-1] == Status.FINE


def test_a_large_disturbance_is_no_fault_of_the_sensor(taught):
    def disturbed(seen, step):
        env.load = -250 * (30 <= step < 33)
        return seen

    statuses = loop(taught.policy(), env := Oven(**NOISY, setpoint=45), 90, disturbed)[1]
    assert steps_with(Status.READING_WILD, statuses) == [31]  # only its first large innovation
    assert not steps_with(Status.HELD, statuses)
    assert abs(env.true[-1] - 45) < 0.3


def test_a_stuck_sensor_does_not_wind_it_up(actor):
    env = Oven(**NOISY, setpoint=45)
    actions, statuses = loop(actor, env, 110, reading(range(30, 80), 44.0))
    assert steps_with(Status.SENSOR_STUCK, statuses) == list(range(35, 80))
    assert actions[31:80] == pytest.approx(25 / 0.8, abs=1.5) and abs(env.true[-1] - 45) < 0.3
    if hasattr(actor, "observe"):
        assert (actor.learned.states[:, 0] == 44).sum() == 5 and actor.data.size == 350


def test_a_coarse_sensor_is_stuck_only_if_it_should_have_moved():
    class Coarse(Oven):
        def observed(self):
            seen, info = super().observed()
            return np.array([seen[0], round(2 * seen[1]) / 2]), info

    agent = agent_for(env := Coarse(), 200, agent="auto", objective=FOLLOW, move_penalty=0.01)
    for episode in range(3):
        play(env, env.controller(), episode, agent)
    policy = agent.policy()
    assert not any(Status.HELD in x for x in loop(policy, Coarse(setpoint=45), 200)[1])
    statuses = loop(policy, Coarse(setpoint=50), 40, reading(range(1, 40), 41.0))[1]
    assert steps_with(Status.SENSOR_STUCK, statuses) == list(range(6, 40))


def test_a_missing_reading_is_kept_and_not_learned_from(taught, tmp_path):
    agent, size = copy.deepcopy(taught), taught.learned.size
    loop(agent, Oven(**NOISY), 30, reading({10, 11, 29, 30}, math.nan))
    assert np.isnan(agent.data.rewards).sum() == 4 and agent.data.size == taught.data.size + 30
    assert agent.learned.size == size + 25 and np.isfinite(agent.learned.rows).all()
    agent.save(tmp_path / "agent.pt")
    loaded = load_agent(tmp_path / "agent.pt")
    seen = [45.0, math.nan]
    assert np.array_equal(loaded.learned.rows, agent.learned.rows)
    assert loaded.act(seen, 30) == agent.act(seen, 30) and loaded.status == agent.status


def check_that_it_holds_at_steps_0_and_4(**options):
    """The readings of those steps are missing, and the agent has no model yet."""
    agent = agent_for(Oven(), 50, objective=lambda s, a, n: -n[:, 1], **options)
    actions, statuses = loop(agent, Oven(), 6, reading({0, 4}, math.nan), first=[12.0])
    assert actions[0] == pytest.approx(12) and actions[4] == pytest.approx(actions[3])
    assert steps_with(Status.HELD, statuses) == [0, 4]


@pytest.mark.parametrize("agent", ["auto", "gp_mpc"])
def test_without_a_model_a_missing_reading_holds_the_action(agent):
    check_that_it_holds_at_steps_0_and_4(agent=agent)


def test_a_baseline_never_sees_a_nan_and_its_first_call_is_step_0():
    steps = []

    def baseline(seen, step):
        assert np.isfinite(seen).all()
        steps.append(step)
        return [30.0]

    check_that_it_holds_at_steps_0_and_4(agent="auto", baseline=baseline)
    assert steps == [0, 2, 3, 5]  # it is first called at step 1, and must reset itself then


def test_a_value_learner_says_how_to_skip_a_step_and_that_works():
    agent, seen, lost = agent_for(Oven(), 9), np.array([40.0, 40.0]), np.array([40.0, math.nan])
    with pytest.raises(InputError, match="anew"):
        agent.act(lost, 0)
    agent.observe(seen, agent.act(seen, 0), 0.0, seen + 1, step=0)
    action = agent.act(seen + 1, 1)
    for call in (
        lambda: agent.observe(seen + 1, action, 0.0, lost, step=1),
        lambda: agent.act(lost, 2),
    ):
        with pytest.raises(InputError, match="go on with the next step"):
            call()
    agent.observe(seen, agent.act(seen, 3), 1.0, seen + 2, step=3)
    assert agent.data.steps.tolist() == [0, 3] and agent.episodes == 1
    policy = agent.policy()
    policy.act(seen, 0)
    with pytest.raises(InputError, match="next step"):
        policy.act(lost, 1)
    with pytest.raises(InputError, match="out of order"):
        policy.act(seen, 3)
    policy.act(seen, 2)
    assert policy.status == Status.FINE
    policy.act(seen + 9, 3)
    assert policy.status == Status.OUTSIDE_DATA and f"{policy.status}" == "outside data"


def test_a_limit_that_cannot_be_kept_is_announced_before_it_is_broken():
    env, own = Oven(4, 0.05), {"objective": FOLLOW, "limits": {1: (None, 55)}}
    agent = agent_for(env, 80, agent="auto", **own)
    for episode in range(3):
        play(env, env.controller(), episode, agent)
    statuses = loop(agent.policy(), env, 40, override=lambda step: 100.0 if step < 8 else None)[1]
    broken = np.argmax(np.greater(env.true, 55))
    assert Status.LIMIT_NOT_KEPT in statuses[broken - 1] and statuses[0] == Status.FINE
    assert Status.LIMIT_NOT_KEPT not in statuses[-1]


def test_in_shadow_mode_it_reports_its_actions_and_its_predictions(actor):
    actor.act([45.0, 40.0], 0)
    with pytest.raises(InputError, match="nothing to report"):
        actor.report()
    powers = np.random.default_rng(0).uniform(15, 40, 10).repeat(6)
    actions, _ = loop(actor, env := Oven(**NOISY), 60, reading({20}, math.nan), powers.__getitem__)
    report, true = actor.report(), np.array(env.true)
    assert report.proposed[:, 0] == pytest.approx(actions[:-1])
    assert report.applied[:, 0] == pytest.approx(powers[:-1])
    assert report.changes[1, 0] == pytest.approx(
        np.mean((true[10:60] - true[:50]) ** 2) ** 0.5, 0.1
    )
    assert 0.04 < report.errors[0, 0] < 0.1 and report.errors[1, 0] < 0.3 and report.in_band > 0.85
    assert "obs_1: the rms prediction error is" in str(report) and "1 reading missing" in str(
        report
    )


def test_a_report_gives_the_model_the_measured_disturbances():
    """The set-point column heats this oven too, and it steps within many of the free runs."""

    class Coupled(Oven):
        def step(self, action):
            self.load = 3 * (self.schedule[len(self.true) - 1, 0] - 45)
            return super().step(action)

    env = Coupled(0, 0.01)
    objective = Tracking([1], targets=[45])
    agent = agent_for(env, 80, agent="auto", objective=objective, exogenous=[0], history=0)
    powers = np.random.default_rng(0).uniform(15, 40, 20).repeat(4)
    for episode in range(2):
        play(env, lambda _, step: [powers[step]], episode, agent)
    policy = agent.policy()
    loop(policy, env, 80, override=powers.__getitem__)
    assert policy.report().errors[1, 0] < 0.05


@given(st.integers(0, 2**16))
def test_short_gaps_are_interpolated_within_episodes(seed):
    rng = np.random.default_rng(seed)
    values, chained = rng.normal(size=40), rng.random(40) < 0.9
    values[rng.random(40) < 0.6] = math.nan
    expected, episodes = values.copy(), (~chained).cumsum()
    known = np.flatnonzero(~np.isnan(values))
    for a, b in itertools.pairwise(known):
        if b - a - 1 <= BRIDGE and episodes[a] == episodes[b]:
            expected[a : b + 1] = np.linspace(values[a], values[b], b - a + 1)
    np.testing.assert_allclose(bridged(values[:, None], chained)[:, 0], expected, atol=1e-12)


def test_a_run_keeps_its_missing_readings_resumes_and_is_a_log(run, command):
    words = "env=gym", "env.id=support:Patchy-v0", "agent=auto", "env.horizon=40"
    words += "env.tracking.sensors=[1]", "env.tracking.setpoints=[0]", "env.limits={1:[null,60]}"
    folder = run(*words, "episodes=1", "pictures=true", "eval_every=1", "eval_episodes=1")
    assert "learns again" not in command(f"resume={folder}", "episodes=2")
    rows = table(folder / "transitions.csv")
    assert len(rows) == 80 and sum(row["next_obs_1"] == "nan" for row in rows) == 10
    for row in table(folder / "episodes.csv"):
        assert np.isfinite([float(row[key]) for key in ("return", "margin", "eval_return")]).all()
    spaces = Oven.observation_space, Oven.action_space
    assert "80 transitions" in make_agent(*spaces, 40, agent="auto").observe_log(
        folder / "transitions.csv"
    )
    with pytest.raises(InputError, match="not finite"):
        make_agent(*spaces, 40).observe_log(folder / "transitions.csv")
