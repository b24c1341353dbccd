"""History, the penalty on moves, and a change of objective, which work for every learner."""

import gymnasium
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import Lag, agent_for, feed

from kgp_rl import Controller, InputError, Learner, load_agent, load_policy, train
from kgp_rl.control.fitting.history import needed_history
from kgp_rl.runs.loop import interact, play_policy


class Recorder(Learner, Controller):
    """Keeps the states that it is asked about."""

    def __init__(self, task):
        Controller.__init__(self, task, {})
        self.seen = []

    def update(self, data):
        self.data = data

    def act(self, state, step, rng):
        self.seen.append(state)
        return [np.sin(step)]

    def freeze(self, pessimistic):
        return Recorder(self.task)


@given(st.integers(1, 4), st.integers(1, 7))
def test_acting_learning_and_the_policy_see_the_same_history(history, horizon):
    env = Lag(0.3)
    agent = agent_for(env, horizon, agent=Recorder, history=history, move_penalty=0.5)
    train(agent, env, 2)
    raw, wide = agent.data, agent.learner.data
    for i, step in enumerate(raw.steps.astype(int)):
        pairs = [
            [*raw.states[i - k], *raw.actions[i - k]] if k <= step else [*raw.states[i - step], 0]
            for k in range(1, history + 1)
        ]
        assert wide.states[i].tolist() == [*raw.states[i], *np.ravel(pairs)]
        assert wide.rewards[i] == pytest.approx(
            raw.rewards[i] - (raw.actions[i, 0] - pairs[0][1]) ** 2 / 2
        )
    assert np.array_equal(agent.learner.seen, wide.states)
    assert np.array_equal(wide.next_states[: horizon - 1], wide.states[1:horizon])
    policy = agent.policy()
    for step in range(horizon):
        policy.act(raw.states[step], step)
    assert np.array_equal(policy.controller.seen, wide.states[:horizon])


def test_the_history_holds_the_action_that_was_applied():
    agent = agent_for(Lag(0.3), 5, agent=Recorder, history=1)
    agent.act([0.1], 0)
    agent.observe([0.1], [0.7], 0, [0.2], step=0)
    agent.act([0.2], 1)
    assert agent.learner.seen[-1].tolist() == [0.2, 0.1, 0.7]


def test_a_dead_time_is_noticed_beats_the_pi_and_survives_saving(tmp_path):
    env = gymnasium.make("kgp_rl/SlowHeater-v0")
    agent = agent_for(env, agent="auto")
    train(agent, env, 5)
    assert 4 <= agent.history <= 6
    agent.policy().save(tmp_path / "policy.pt")
    ours, theirs = (
        sum(step[3] for seed in range(3) for step in interact(env, act, 60, seed))
        for act in (load_policy(tmp_path / "policy.pt").act, env.unwrapped.controller())
    )
    assert ours > 0.9 * theirs
    agent.save(tmp_path / "agent.pt")
    assert train(load_agent(tmp_path / "agent.pt"), env, 1).returns == train(agent, env, 1).returns


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (lambda: Lag(0.2, sensor=0.05), False),
        (lambda: gymnasium.make("Pendulum-v1"), False),
        (lambda: gymnasium.make("kgp_rl/Heater-v0"), False),
        (lambda: gymnasium.make("kgp_rl/Reactor-v0"), False),
        (lambda: angle_only(gymnasium.make("Pendulum-v1")), True),
    ],
)
def test_only_what_is_hidden_gets_a_history(make, expected):
    env = make()
    agent = agent_for(env, 50, agent="random")
    feed(agent, env, 6)
    assert bool(needed_history(agent.data, agent.task, False)) == expected


def angle_only(env):
    space = gymnasium.spaces.Box(-1, 1, (2,))
    return gymnasium.wrappers.TransformObservation(env, lambda x: x[:2], space)


def test_a_history_that_is_set_stays():
    env = gymnasium.make("kgp_rl/SlowHeater-v0")
    agent = agent_for(env, agent="gp_mpc", history=0)
    feed(agent, env, 3)
    agent.plan()
    assert agent.history == 0


@pytest.mark.parametrize("objective", [None, lambda s, a, n: -(n[:, 0] - 0.5).abs()])
def test_a_penalty_calms_the_actuator(objective):
    env, moves = Lag(0.2, sensor=0.02), []
    for penalty in (0, 60):
        agent = agent_for(env, 30, agent="auto", move_penalty=penalty, objective=objective)
        train(agent, env, 4)
        _, states, actions, *_ = zip(*interact(env, agent.policy().act, 30, 0), strict=True)
        moves.append(np.abs(np.diff(np.ravel(actions)[10:])).mean())
        assert abs(np.mean(states[15:]) - 0.5) < 0.05
    assert moves[1] < 0.6 * moves[0]


@pytest.mark.parametrize("name", ["auto", "gp_mpc", "kovi_proj", "kovi"])
def test_a_new_objective_reaches_the_policy_without_an_episode(name, tmp_path):
    def lower(states, actions, next_states):
        return -(next_states[:, 0] + 0.4).abs()

    env = Lag(0.2)
    agent = agent_for(env, 20, agent=name)
    feed(agent, env, 10)
    train(agent, env, 1)
    rows = agent.data.rows.copy()
    agent.set_objective(lower)
    agent.save(tmp_path / "agent.pt")
    for one in (agent, load_agent(tmp_path / "agent.pt", objective=lower)):
        states = [step[4] for step in interact(env, one.policy().act, 20, 0)]
        assert abs(np.mean(states[10:]) + 0.4) < 0.15
        assert np.array_equal(one.data.rows, rows)
    with pytest.raises(InputError, match="NaN"):
        agent.set_objective(lambda s, a, n: n[:, 0].log())
    assert agent.learned.rewards.tolist() == (-abs(agent.data.next_states[:, 0] + 0.4)).tolist()
    agent.set_objective(None)
    assert play_policy(agent.policy(), env, 1, 0)["return"] > -5


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"history": -1}, "at least 0"),
        ({"history": 100}, "Lower it"),
        ({"history": 0, "move_penalty": 1.0}, "needs the last action"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(InputError, match=message):
        agent_for(Lag(0.3), 5, **options)
