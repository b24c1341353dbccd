"""Which controller a task gets, that it says so, and that no declaration takes an ability away."""

import dataclasses
import logging

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces, wrappers
from hypothesis import given
from hypothesis import strategies as st
from support import Lag, Oven, agent_for, feed, play

from kgp_rl import InputError, Status, Tracking, load_agent, load_policy, make_agent, train
from kgp_rl.control.config import MpcConfig
from kgp_rl.control.design import choose_design
from kgp_rl.control.reach import Reach
from kgp_rl.control.summary import RewardShape, Summary, TimeConstants
from kgp_rl.core.design import CHOICES

LINE = spaces.Box(-1, 1, (1,))
FOLLOW = Tracking([1], [0])


def without_bounds(env):
    """The space then says nothing about which limits the plant can reach."""
    space = spaces.Box(-np.inf, np.inf, env.observation_space.shape, np.float64)
    return wrappers.TransformObservation(env, lambda seen: seen.astype(float), space)


def main_choices(design):
    return design.learner, design.solver, design.history, design.repeat, design.terminal_value


@pytest.mark.parametrize(
    ("env", "options", "expected"),
    [
        (Lag(0.3), {"agent": "kovi", "repeat": 2}, ("kovi", None, 0, 2, None)),
        (Lag(0.3), {"agent": "auto"}, ("gp_mpc", "ilqr", 0, 1, "extrapolated")),
        (Lag(0.3), {"agent": "auto", "solver": "sqp"}, ("gp_mpc", "sqp", 0, 1, None)),
        (Lag(0.3), {"agent": "auto", "rates": [0.5]}, ("gp_mpc", "sqp", 0, 1, None)),
        (Lag(0.3), {"agent": "gp_mpc", "history": 2}, ("gp_mpc", "ilqr", 2, 1, "extrapolated")),
        (
            Lag(0.3),
            {"agent": "gp_mpc", "terminal_value": "learned"},
            ("gp_mpc", "ilqr", 0, 1, "learned"),
        ),
        (Oven(), {"agent": "auto", "objective": FOLLOW}, ("gp_mpc", "sqp", 0, 1, None)),
        (
            Oven(),
            {"agent": "auto", "objective": FOLLOW, "solver": "ilqr"},
            ("gp_mpc", "ilqr", 0, 1, "extrapolated"),
        ),
    ],
)
def test_agents_policies_and_their_files_tell_their_design(env, options, expected, tmp_path):
    agent = agent_for(env, 30, **options)
    train(agent, env, 3)
    policy = agent.policy()
    agent.save(tmp_path / "agent.pt")
    policy.save(tmp_path / "policy.pt")
    assert main_choices(agent.design) == main_choices(policy.design) == expected
    assert load_agent(tmp_path / "agent.pt").design == agent.design
    assert load_policy(tmp_path / "policy.pt").design == policy.design
    assert set(agent.design.reasons) == set(CHOICES)
    assert f"solver = {expected[1]}: {agent.design.reasons['solver']}\n" in str(agent.design)
    with pytest.raises(dataclasses.FrozenInstanceError):
        agent.design.solver = "sqp"


@pytest.mark.parametrize("solver", ["sqp", "ilqr"])
def test_the_solver_that_is_asked_for_plans(solver):
    agent = agent_for(env := Lag(0.3), 30, agent="auto", solver=solver)
    assert train(agent, env, 3).returns[-1] > -1.5
    warm_start = agent.learner.state_dict()["mpc"]["course"]["plans"]["type"]
    assert warm_start == {"sqp": "trajectory", "ilqr": "warm_start"}[solver]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"solver": "ipopt"}, "one of sqp, ilqr"),
        ({"solver": "sqp", "action_space": spaces.Discrete(2)}, "continuous actions"),
        ({"solver": "sqp", "repeat": 2}, "Leave out agent.repeat"),
        ({"solver": "sqp", "terminal_value": "learned"}, "agent.solver=ilqr"),
        ({"end_stops": True, "history": 1}, "without history"),
        ({"solver": "ilqr", "observation_space": spaces.Discrete(3)}, "Leave out agent.solver"),
        ({"terminal_value": "none"}, "one of learned, extrapolated"),
    ],
)
def test_options_without_a_design_are_refused(options, message):
    task = {"observation_space": LINE, "action_space": LINE, "horizon": 9, "agent": "auto"}
    with pytest.raises(InputError, match=message):
        make_agent(**task | options)


def test_each_change_is_logged_once(caplog):
    env = Oven(dead=3)
    with caplog.at_level(logging.INFO, "kgp_rl"):
        agent = agent_for(env, 60, agent="auto", objective=FOLLOW)
        train(agent, env, 2)
    assert agent.history >= 3
    assert caplog.text.count("solver = sqp: A Tracking is convex") == 1
    assert f"history = {agent.history}: The plant's lags" in caplog.text


SUMMARIES = st.builds(
    Summary,
    limits_in_reach=st.just(False),
    steps=st.integers(0, 500),
    has_log=st.booleans(),
    has_logged_controller=st.booleans(),
    has_angles=st.booleans(),
    has_terminations=st.booleans(),
    survival_pays=st.booleans(),
    short_plans=st.booleans(),
    time_constants=st.builds(TimeConstants, st.floats(1, 100), st.floats(1, 20)),
    episode_length=st.none() | st.floats(1, 500),
    rewards=st.builds(RewardShape, st.booleans(), st.booleans(), st.booleans()),
)
PLAIN = make_agent(LINE, LINE, 500, agent="random").task


@given(SUMMARIES)
def test_no_choice_depends_on_a_limit_or_a_rate_that_cannot_bind(summary):
    declared = dataclasses.replace(PLAIN, limits={0: [-9.0, 9.0]}, rates=[2.0])
    designs = [choose_design(task, MpcConfig(), summary) for task in (PLAIN, declared)]
    assert designs[0].changes_since(designs[1]) == []


@given(SUMMARIES, st.booleans())
def test_what_a_fit_reads_does_not_depend_on_the_rewards_that_it_finds(summary, limited):
    task = dataclasses.replace(PLAIN, limits={0: [-0.5, 0.5]} if limited else {})
    summary = dataclasses.replace(summary, limits_in_reach=limited)
    draft = choose_design(task, MpcConfig(), dataclasses.replace(summary, rewards=RewardShape()))
    final = choose_design(task, MpcConfig(), summary)
    changed = {line.split()[0] for line in final.changes_since(draft)}
    assert changed <= {"sparse", "solver", "terminal_value"}


@pytest.mark.parametrize(
    ("name", "horizon", "episodes", "declarations"),
    [
        ("MountainCar-v0", 100, 2, {"limits": {1: (-9, 9)}}),
        ("MountainCarContinuous-v0", 60, 2, {"limits": {0: (-50, None)}, "rates": [2]}),
        ("Pendulum-v1", 50, 2, {"limits": {2: (-500, 500)}, "rates": [100]}),
        ("CartPole-v1", 40, 3, {"limits": {0: (None, 200)}}),
        ("kgp_rl/DoubleWell-v0", None, 3, {"limits": {0: (-500, 500)}}),
        ("kgp_rl/Heater-v0", 30, 2, {"rates": [100]}),
    ],
)
def test_what_the_spaces_rule_out_changes_no_action(name, horizon, episodes, declarations):
    env = gymnasium.make(name, max_episode_steps=horizon)
    plain = agent_for(env, agent="auto")
    declared = agent_for(env, agent="auto", **declarations)
    for agent in plain, declared:
        train(agent, env, episodes)
    assert np.allclose(plain.data.rows, declared.data.rows, rtol=0, atol=1e-6)
    assert declared.design.changes_since(plain.design) == []
    assert declared.policy().design.changes_since(plain.policy().design) == []


@pytest.mark.parametrize(
    ("name", "episodes", "declarations", "least"),
    [
        ("MountainCarContinuous-v0", 3, {"limits": {1: (-1000, 1000)}}, 80),
        ("MountainCarContinuous-v0", 4, {"limits": {1: (-0.2, 0.2)}}, 80),
        ("MountainCarContinuous-v0", 3, {"rates": [1.0]}, 80),
        ("MountainCar-v0", 4, {"constraints": lambda states: 1000 - states[:, 1:]}, -160),
        ("MountainCar-v0", 4, {"deadline": 10}, -160),
    ],
)
def test_a_sparse_goal_is_found_whatever_is_declared(name, episodes, declarations, least):
    env = without_bounds(gymnasium.make(name, max_episode_steps=200))
    agent = agent_for(env, 200, agent="auto", **declarations)
    assert train(agent, env, episodes).returns.max() > least
    assert agent.design.terminal_value == "learned"


def test_a_sparse_goal_is_found_within_a_limit_that_binds():
    env = gymnasium.make("MountainCar-v0")
    lowest = []
    for seed in range(3):
        agent = agent_for(env, agent="auto", limits={0: (-1.05, None)}, seed=seed)
        run = train(agent, env, 3)
        places = agent.data.next_states[:, 0]
        assert run.returns.max() > -200
        assert -1.05 < places[run.steps[0] :].min() < -0.9
        lowest.append(places.min())
    assert np.median(lowest) > -1.05  # a first episode, which has no model yet, may break the limit


def test_a_noisy_plant_with_sparse_rewards_gets_kovi_proj_once_its_limit_proves_far():
    env = without_bounds(gymnasium.make("kgp_rl/DoubleWell-v0"))
    agent = agent_for(env, agent="auto", limits={0: (-1000, 1000)})
    assert agent.design.learner == "gp_mpc" and agent.design.limits_bind
    assert train(agent, env, 10).returns[-4:].min() > 0.5
    assert agent.design.learner == agent.policy().design.learner == "kovi_proj"


@pytest.mark.parametrize("dead", [0, 6, 12])
@pytest.mark.parametrize(("limit", "steps_in_reach"), [(60, range(60, 61)), (1e7, range(13, 25))])
def test_the_further_a_limit_is_the_sooner_it_proves_far(dead, limit, steps_in_reach):
    """At rest, this sensor's noise is a millionth of the way to even the near limit."""
    env = Oven(dead=dead, noise=4e-5, setpoint=55, start=20)
    agent = agent_for(env, 60, agent="gp_mpc", limits={1: (None, limit)})
    in_reach = []

    def act(seen, step):
        in_reach.append(not step or agent.learner.limits_in_reach())
        return agent.act(seen, step)

    play(env, act, agent=agent, horizon=60)
    assert [*in_reach, False].index(False) in steps_in_reach


def test_a_limit_that_only_seemed_far_is_kept_when_the_plant_comes_near():
    class Drifting(Lag):
        """From its 61st step on, a current carries it upward."""

        steps = 0

        def step(self, action):
            self.steps += 1
            self.x = self.x + 0.01 * action + 0.008 * (self.steps > 60)
            return self.x.copy(), float(self.x[0]), False, False, {}

    env = Drifting(0)
    env.np_random = np.random.default_rng(0)
    env.reset = lambda **_: (env.__dict__.setdefault("x", np.zeros(1)).copy(), {})
    agent = agent_for(env, 60, agent="auto", limits={0: (None, 2.5)})
    agent.observe_own(np.array(rows_of_dithering(env, 60)))
    agent.plan()
    assert not agent.design.limits_bind
    train(agent, env, 4)
    assert agent.design.limits_bind
    assert 2.3 < agent.data.next_states.max() <= 2.5


def rows_of_dithering(env, steps):
    rows = []
    before = env.reset()[0]
    for step, action in enumerate(np.random.default_rng(0).uniform(-1, 1, (steps, 1))):
        after, reward, *_ = env.step(action)
        rows.append([0, step, *before, *action, reward, *after, 0, step == steps - 1])
        before = after
    return rows


@pytest.mark.filterwarnings("ignore::kgp_rl.errors.DataWarning")
@pytest.mark.parametrize("refits", [True, False])
@pytest.mark.parametrize("seed", range(2))
def test_a_limit_just_outside_a_nominal_space_is_kept_from_the_start(seed, refits):
    env = Coasting()
    agent = agent_for(
        env, 40, seed=seed, agent="auto", limits={0: (-1.2, 1.2)}, refit_in_episodes=refits
    )
    train(agent, env, 2)
    assert 0.8 < np.abs(agent.data.next_states[:, 0]).max() < 1.2


class Coasting(gymnasium.Env):
    """A mass with little friction. Its space is only nominal, and its goal lies beyond that."""

    observation_space = spaces.Box(-1, 1, (2,), np.float64)
    action_space = spaces.Box(-1, 1, (1,), np.float64)

    def reset(self, *, seed=None, options=None):
        self.state = np.zeros(2)
        return self.state, {}

    def step(self, action):
        place, speed = self.state
        self.state = np.array([place + 0.3 * speed, 0.8 * speed + 0.5 * action[0]])
        return self.state, -((self.state[0] - 2) ** 2), False, False, {}


def test_a_policy_of_kovi_proj_says_when_a_far_limit_is_broken():
    env = gymnasium.make("kgp_rl/DoubleWell-v0")
    train(agent := agent_for(env, agent="auto", limits={0: (None, 500)}), env, 3)
    policy = agent.policy()
    assert policy.design.learner == "kovi_proj"
    for place, broken in (499.0, False), (501.0, True):
        policy.act([place], 0)
        assert (Status.LIMIT_NOT_KEPT in policy.status) == broken


def test_a_policy_without_a_model_has_its_agents_design():
    agent = make_agent(LINE, LINE, 50, agent="gp_mpc", solver="sqp", depth=7)
    with pytest.warns(match="acts at random"):
        assert agent.policy().design == agent.design


def test_end_stops_give_way_to_a_history_that_is_found_later():
    agent = agent_for(env := Oven(dead=4, setpoint=50), 60, agent="gp_mpc", end_stops=True)
    feed(agent, env, 3, hold=3)
    train(agent, env, 1)
    assert agent.history >= 4 and not agent.design.end_stops


def test_only_a_policy_with_sqp_can_be_written_as_c(tmp_path):
    agent = agent_for(env := Oven(), 20, agent="auto", objective=FOLLOW, solver="ilqr")
    train(agent, env, 1)
    with pytest.raises(InputError, match="solver is not SQP"):
        agent.policy().export(tmp_path / "loop.c")


def test_a_space_that_the_plant_leaves_no_longer_rules_a_limit_out():
    env = wrappers.TransformObservation(Lag(0.3), lambda x: x, spaces.Box(-0.6, 0.6, (1,), float))
    agent = agent_for(env, 20, agent="gp_mpc", limits={0: (None, 20)})
    reach = Reach(agent.task)
    assert not reach.includes_a_limit(agent.data)
    with pytest.warns(match="outside"):
        agent.observe([0.5], [1.0], 0.0, [0.65], step=0)
    assert reach.includes_a_limit(agent.data)


@pytest.mark.parametrize("exogenous", [[0], None])
def test_sparing_the_actions_within_limits_is_no_search_for_a_goal(exogenous):
    env = Oven(start=46, setpoint=50)
    own = {"exogenous": exogenous, "limits": {1: (45, None)}}
    agent = agent_for(env, 60, agent="auto", objective=lambda s, a, n: -a[:, 0], **own)
    feed(agent, env, 2, hold=5)
    play(env, agent.policy().act, horizon=60)
    assert agent.policy().design.solver == "sqp"
    assert 45 <= min(env.true[-20:]) <= max(env.true[-20:]) < 46


@pytest.mark.parametrize("first", [None, FOLLOW, lambda s, a, n: -n[:, 1]])
@pytest.mark.parametrize("second", [None, FOLLOW, Tracking([1], targets=[50.0])])
def test_an_agent_loads_after_any_change_of_its_objective(first, second, tmp_path):
    agent = agent_for(env := Oven(), 20, agent="auto", objective=first, kernel="rbf")
    train(agent, env, 1)
    agent.set_objective(second)
    agent.save(tmp_path / "agent.pt")
    loaded = load_agent(tmp_path / "agent.pt")
    assert loaded.design == agent.design
    assert train(loaded, env, 1).returns == train(agent, env, 1).returns


@pytest.mark.parametrize("loaded", [False, True])
def test_a_policy_beside_its_agent_leaves_the_baseline_alone(loaded, tmp_path):
    def live_actions(shadowed):
        env = Oven()
        pi = env.controller()
        agent = agent_for(env, 20, agent="auto", objective=FOLLOW, baseline=pi)
        policy = agent.policy()
        if loaded:
            policy.save(tmp_path / "policy.pt")
            policy = load_policy(tmp_path / "policy.pt", baseline=pi)

        def act(seen, step):
            if shadowed:
                policy.act(seen, step)
            return agent.act(seen, step)

        play(env, act, agent=agent, horizon=20)
        return agent.data.actions

    assert np.array_equal(live_actions(True), live_actions(False))
