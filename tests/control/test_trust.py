"""When a model may act: what the data must show, the first episode, and a baseline's memory."""

import re
import warnings
from functools import partial

import gymnasium
import numpy as np
import pytest
import support
from support import Oven, agent_for

from kgp_rl import Tracking, train
from kgp_rl.control.export import distil, student
from kgp_rl.control.safety import trust
from kgp_rl.errors import LogWarning
from kgp_rl.runs.loop import interact

FOLLOW, DRIFT = Tracking([1], [0]), {"integral": 25.0}


play = partial(support.play, horizon=60)


def test_steps_made_by_hand_are_no_controller():
    agent, levels = agent_for(Oven(), 200, agent="auto", objective=FOLLOW), [10, 60, 35, 80, 20]
    play(Oven(1, 0.05), lambda _, step: [levels[step // 40]], 0, agent, horizon=200)
    policy = agent.policy()
    play(env := Oven(1, 0.05, setpoint=47), policy.act)
    assert policy.plan_share is None and np.abs(np.array(env.true[20:]) - 47).max() < 0.3


@pytest.mark.filterwarnings("ignore::kgp_rl.errors.LogWarning")
def test_one_small_step_does_not_license_full_power():
    agent = agent_for(Oven(), 60, agent="auto", objective=FOLLOW)
    play(Oven(3, 0.1, start=20), lambda _, step: [10.0 * (step > 5)], 0, agent)
    play(env := Oven(3, 0.1, setpoint=70, start=20), agent.policy().act)
    # It starts at twice the width tried, beyond the 10, and goes further as the plant takes that.
    assert env.powers[3] == pytest.approx(30) and max(env.powers[:10]) < 42
    assert np.diff(np.maximum.accumulate(env.powers[3:])).max() < 20 / 12 + 1e-9
    assert env.true[-1] == pytest.approx(70, abs=1)


def test_the_warnings_advice_works():
    env, agent = Oven(4, 0.2, setpoint=45), agent_for(Oven(), 60, agent="auto", objective=FOLLOW)
    pi = env.controller()
    for seed in range(3):
        play(env, pi, seed, agent)
    with pytest.warns(LogWarning, match="goes 0% of the way") as said:
        policy = agent.policy()
    assert policy.plan_share == 0 and play(env, policy.act) == pytest.approx(play(env, pi), 0.02)
    size, hold = map(
        int, re.search(r"\+-(\d+) .* about (\d+) steps", str(said[0].message)).groups()
    )
    for seed in range(3, 6):
        added = np.random.default_rng(seed).choice([-size, size], 60)
        play(env, lambda x, k, added=added: (pi(x, k) + added[k // hold]).clip(0, 100), seed, agent)
    with warnings.catch_warnings(action="error", category=LogWarning):
        policy = agent.policy()
    assert play(env, policy.act) < 0.9 * play(env, pi)


def test_a_dead_time_in_closed_loop_is_not_taken_for_a_quick_plant():
    env = gymnasium.make("kgp_rl/SlowHeater-v0").unwrapped
    agent = agent_for(env, 60, agent="auto", objective=env.objective)
    for seed in range(10):
        play(env, env.controller(), seed, agent)
    with warnings.catch_warnings(action="ignore"):
        assert play(env, agent.policy().act) < 1.05 * play(env, env.controller())
    assert agent.history


def test_large_errors_of_free_runs_hold_the_plans_back(monkeypatch):
    agent, env = agent_for(Oven(), 60, agent="auto", objective=FOLLOW), Oven(1, 0.1)
    for seed in range(3):
        play(env, env.controller(), seed, agent)
    assert agent.policy().plan_share == 1
    error = agent.policy().controller.model.trust.error
    # In degrees it is about the sensor's noise.
    assert error * agent.data.states[:, 1].std() == pytest.approx(env.noise, rel=0.25)
    monkeypatch.setattr(trust, "FREE_RUN_ERRORS", (error / 4, error / 2))
    agent.set_objective(FOLLOW)
    with pytest.warns(LogWarning):
        assert agent.policy().plan_share == 0


@pytest.mark.parametrize("applied", [None, [25.0]])
def test_with_limits_alone_it_starts_with_small_moves_and_still_learns(applied):
    env = Oven(4, 0.05, setpoint=50)
    agent = agent_for(env, 100, agent="auto", objective=FOLLOW, limits={1: (None, 52)})
    state, _ = env.reset(seed=0)
    for step in range(100):
        action = agent.act(state, step, applied=None if step else applied)
        agent.observe(state, action, 0.0, state := env.step(action)[0], step=step)
    assert np.abs(agent.data.actions[:10] - (applied or 0)).max() <= 5
    assert max(env.true) < 53 and env.true[-1] == pytest.approx(50, abs=0.3)


def test_an_unproven_model_stops_pushing_at_a_broken_limit():
    agent = agent_for(Oven(), 99, agent="auto", objective=FOLLOW, limits={1: (None, 52)})
    state, actions = np.array([70.0, 30.0]), []
    for step in range(30):
        actions.append(agent.act(state, step, applied=None if step else [20.0])[0])
        after = np.array([70.0, 30 + 0.1 * actions[-1] + 30 * (step >= 19)])
        agent.observe(state, actions[-1:], 0.0, state := after, step=step)
    assert actions[19] > 30 and actions[20:24] == pytest.approx([20] * 4)
    assert max(actions[20:]) <= 25


def test_beside_a_baseline_a_limit_holds_behind_a_dead_time():
    env = Oven(4, 0.05, setpoint=50)
    own = {"limits": {1: (None, 52)}, "baseline": env.controller()}
    agent = agent_for(env, 60, agent="auto", objective=FOLLOW, **own)
    returns = train(agent, env, 3).returns
    assert agent.data.next_states[:, 1].max() < 52 and returns[-1] > 0.8 * returns[0]


class Drifting:
    integral = 25.0

    def __call__(self, state, step):
        self.integral += 0.1 * (state[0] - state[1])
        return [self.integral]


def with_a_global(state, step):
    DRIFT["integral"] += 0.1 * (state[0] - state[1])
    return [DRIFT["integral"]]


def with_a_closure():
    integral = 25.0

    def act(state, step):
        nonlocal integral
        return [integral := integral + 0.1 * (state[0] - state[1])]

    return act


@pytest.mark.filterwarnings(
    "ignore::kgp_rl.errors.ExportWarning", "ignore::kgp_rl.errors.LogWarning"
)
@pytest.mark.parametrize("make", [Drifting, with_a_closure, lambda: with_a_global])
def test_evaluation_and_export_leave_a_baselines_memory(make, monkeypatch, tmp_path):
    monkeypatch.setattr(distil, "ROUNDS", (2,))
    monkeypatch.setattr(distil, "TRIALS", 1)
    monkeypatch.setattr(student, "ITERATIONS", 2)
    monkeypatch.setattr("kgp_rl.agents.export._translate", lambda *_: 1 / 0)
    found = []
    for disturbed in False, True:
        DRIFT["integral"], baseline = 25.0, make()
        agent = agent_for(Oven(), 12, agent="auto", objective=FOLLOW, baseline=baseline)
        train(agent, Oven(), 2, eval_every=1 if disturbed else None, eval_episodes=1)
        if disturbed:
            with pytest.raises(ZeroDivisionError):  # the network has been trained by then
                agent.policy().export(tmp_path / "policy.onnx")
        found.append(baseline([40.0, 40.0], 1))
    assert found[0] == found[1] != [25]


def test_a_large_innovation_brings_a_refit_within_the_episode():
    env = Oven(1, 0.05)
    agent = agent_for(
        env, 300, agent="auto", objective=FOLLOW, baseline=env.controller(), history=3
    )
    play(env, env.controller(), 0, agent, horizon=300)
    seen = []
    for step, *transition, _, cut in interact(env, agent.act, 14, 1):
        agent.observe(*transition, step=step, truncated=cut)
        seen.append(agent.learner.mpc.model.seen)
        env.load = 20.0 * (step >= 9)
    assert seen == [300] * 12 + [312] * 2  # after the dead time, it shows at the end of step 11
