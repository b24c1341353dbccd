"""Outliers, values outside their space, and rigs that hand over awkward objects."""

import warnings
from itertools import pairwise

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from support import Corridor, Lag, Line, agent_for, feed, played

from kgp_rl import InputError, load_agent, make_agent, train
from kgp_rl.errors import DataWarning

pytestmark = pytest.mark.filterwarnings("error::kgp_rl.errors.DataWarning")


class Glitch(gymnasium.Wrapper):
    def __init__(self, env, when, part, value):
        super().__init__(env)
        self.left, self.part, self.value = when, part, value

    def step(self, action):
        outcome, self.left = list(self.env.step(action)), self.left - 1
        if not self.left:
            outcome[self.part] = self.value
        return tuple(outcome)


def show(readings, rewards=None, *, ends=False, **options):
    """One episode of a sensor that has these readings."""
    space = spaces.Box(-np.inf, np.inf, (1,), np.float64)
    agent = make_agent(space, spaces.Discrete(2), len(readings) - 1, agent="random", **options)
    for step, (before, after) in enumerate(pairwise(readings)):
        last = step == len(readings) - 2
        reward = -1.0 if rewards is None else rewards[step]
        flags = {"terminated": last and ends, "truncated": last}
        agent.observe([before], 0, reward, [after], step=step, **flags)
    return agent


def left_out(agent):
    return sorted(set(agent.data.steps) - set(agent.learned.steps))


def waves(**changes):
    readings = 50 + 10 * np.sin(np.arange(101) / 3)
    for name, value in changes.items():
        readings[int(name[2:]) :][: np.size(value)] = value
    return readings


@pytest.mark.parametrize(
    ("name", "when", "part", "value"),
    [
        ("kovi_proj", 17, 0, [-999.0]),
        ("kovi_proj", 2, 1, -1e6),
        ("auto", 3, 0, [1e6]),
        ("auto", 17, 1, 1e6),
    ],
)
def test_one_outlier_costs_nothing_and_stays_in_the_record(name, when, part, value, tmp_path):
    agent = agent_for(Line(), 12, agent=name)
    with pytest.warns(DataWarning) as said:
        train(agent, Glitch(Line(), when, part, value), 14)
    place = f"Episode {(when - 1) // 12}, step {(when - 1) % 12}, {('next_obs_0', 'reward')[part]}"
    assert sum(f"{place}: {np.sum(value):g} is far" in str(w.message) for w in said) == 1
    assert agent.data.size == 168 and np.sum(value) in agent.data.rows
    policy = agent.policy()
    assert played(policy, Line()) == pytest.approx(-3)
    assert policy.uncertainty([-0.8]) < 0.3 and (name == "auto" or policy.uncertainty([9.0]) > 0.9)

    agent.save(tmp_path / "agent.pt")
    loaded = load_agent(tmp_path / "agent.pt")
    assert np.array_equal(loaded.learned.rows, agent.learned.rows)
    assert train(loaded, Line(), 2).returns.tolist() == train(agent, Line(), 2).returns.tolist()


def test_an_outlier_leaves_the_action_repeat_as_it_was():
    env = gymnasium.make("MountainCar-v0")
    agent = agent_for(env)
    with pytest.warns(DataWarning, match="step 41, next_obs_0: -999 is (far|outside)") as said:
        train(agent, Glitch(env, 42, 0, [-999.0, 0.0]), 1)
    assert sum(warning.category is DataWarning for warning in said) == 2
    assert agent.repeat == 4 and agent.learner.batch().size == agent.data.size // 4 - 1
    assert agent.learner.planner.scales.low.min() >= -1.2


@pytest.mark.parametrize(
    ("readings", "options", "steps"),
    [
        (waves(at40=-999), {}, [39, 40]),
        (waves(at0=-999), {}, [0]),
        (waves(at100=1e6), {}, [99]),
        (waves(at100=1e6), {"ends": True}, [99]),
        (waves(at20=-999, at60=999), {}, [19, 20, 59, 60]),
        (np.r_[7, 9, 1e6, 8, 6, 5.1, 5 + (waves()[6:] - 50) / 1e4], {}, [1, 2]),
        (waves(at50=[-9999] * 5), {}, list(range(49, 55))),
        (waves(at40=-999), {"history": 2}, [39, 40, 41, 42]),
        (waves(at40=-999), {"objective": lambda s, a, n: n[:, 0].sqrt()}, [39, 40]),
    ],
)
def test_outlying_readings_are_left_out(readings, options, steps):
    with pytest.warns(DataWarning, match="stays in the record"):
        assert left_out(show(readings, **options)) == steps


@pytest.mark.parametrize(
    ("readings", "options"),
    [
        (waves(at90=np.linspace(300, 310, 11)), {}),  # a jump for good
        (waves(at80=60 * 1.6 ** np.arange(21)), {}),  # a runaway
        (waves(at100=500), {"ends": True}),  # a crash
        (np.r_[52, 50 + (waves()[1:] - 50) / 1e3], {}),  # a start that is put right at once
        (np.arange(101) == 70, {}),  # a contact
    ],
)
def test_real_extremes_are_learned_from(readings, options):
    assert left_out(show(1.0 * readings, **options)) == []


@given(st.integers(0, 10**6), st.floats(-6, 6), st.integers(0, 100))
def test_the_units_do_not_matter(seed, exponent, at):
    readings = 10**exponent * np.random.default_rng(seed).normal(size=101).cumsum()
    readings[at] = readings.max() + 50 * np.ptp(readings)
    with warnings.catch_warnings(action="ignore"):
        assert left_out(show(readings)) == [step for step in (at - 1, at) if 0 <= step < 100]


def test_a_far_reward_is_kept_once_it_comes_again_or_is_declared():
    readings, rewards = np.tile(np.arange(20.0), 5), -np.linspace(1, 2, 99)
    rewards[30] = 1e4
    assert left_out(show(readings, rewards, max_reward=1e4)) == []
    with pytest.warns(DataWarning, match="declare max_reward"):
        assert left_out(show(readings, rewards)) == [30]
    rewards[70] = 1e4
    with pytest.warns(DataWarning, match="step 30, reward: 10000 is far"):
        assert left_out(show(readings, rewards)) == []


@pytest.mark.parametrize("ends", [True, False])
def test_a_rare_large_reward_that_is_real_is_learned(ends):
    class Jackpot(Corridor):
        def step(self, action):
            cell, reward, arrived, *_ = super().step(action)
            self.cell = 0 if arrived else self.cell
            return cell, 1e6 if arrived else reward, arrived and ends, False, {}

    agent = agent_for(Jackpot(cells=8), 10)
    assert train(agent, Jackpot(cells=8), 25).returns[-3:].min() > 9e5


def test_an_outlying_reward_is_noticed_once_it_is_learned_from():
    agent = show(
        waves(), 1e6 * (np.arange(100) == 30) - waves()[1:], objective=lambda s, a, n: n[:, 0]
    )
    with pytest.warns(DataWarning, match="step 30, reward"):
        agent.set_objective(None)
    assert left_out(agent) == [30]


@pytest.mark.parametrize("goal", [1.0, 1e6])
def test_the_first_visit_to_a_goal_among_known_cells_is_kept(goal):
    readings, rewards = np.tile([0.0, 1, 2, 4, 5], 20), np.full(99, -0.01)
    readings[61], rewards[60] = 3, goal
    assert left_out(show(readings, rewards)) == []


def test_values_outside_their_box_are_named_once():
    agent = agent_for(Line(), 12)
    with pytest.warns(DataWarning, match=r"step 0, next_obs_0: 1.5 is outside Box") as said:
        agent.observe([1.0001], 0, 0.0, [1.5], step=0)
        agent.observe([1.5], 0, 0.0, [-1.7], step=1)
    assert len(said) == 1 and agent.learned.size == 2
    with pytest.warns(DataWarning, match="action_0: 3 is outside"):
        agent_for(Lag(0.2), 5).observe([0.0], [3.0], 0.0, [0.0], step=0)


@pytest.mark.parametrize("asks", [True, False])
def test_a_rig_may_reuse_its_array(asks):
    env, agent, buffer = Line(), agent_for(Line(), 12), np.zeros(1)
    buffer[:], states = env.reset()[0], []
    state = buffer if asks else buffer.copy()
    for step in range(6):
        states.append(state[0])
        action = agent.act(state, step) if asks else 2
        buffer[:] = env.step(action)[0]
        agent.observe(state, action, 0.0, buffer, step=step)
        state = buffer
    assert agent.data.states[:, 0].tolist() == states
    with pytest.warns(DataWarning, match="Copy each observation"):
        agent.observe(buffer, 0, 0.0, buffer, step=0)


@pytest.mark.parametrize("name", ["kovi_proj", "gp_mpc"])
def test_tensors_with_gradients_are_numbers(name):
    class Differentiable(Line):
        gain = torch.ones((), dtype=torch.float64, requires_grad=True)

        def reset(self, **_):
            return self.gain * torch.tensor(super().reset()[0]), {}

        def step(self, action):
            state, reward, *rest = super().step(action)
            return self.gain * torch.tensor(state), self.gain * reward, *rest

    agents = [agent_for(Line(), 12, agent=name) for _ in range(2)]
    train(agents[0], Line(), 2), train(agents[1], Differentiable(), 2)
    assert np.array_equal(agents[0].data.rows, agents[1].data.rows)
    with pytest.raises(InputError, match="one number"):
        agents[0].observe([0.0], 0, torch.ones(2, requires_grad=True), [0.0], step=0)


@pytest.mark.parametrize("names", [{}, {"observations": "obs_0", "actions": "action_0"}])
def test_a_log_names_the_line_of_an_outlier_and_of_narrow_actions(names, tmp_path):
    def read(rows):
        agent = agent_for(Lag(0.2), 30, objective=lambda s, a, n: n[:, 0], agent="random")
        np.savetxt(path := tmp_path / "log.csv", rows, "%g", ",", header=header, comments="")
        agent.observe_log(path, **names)
        return agent

    source = agent_for(Lag(0.2), 30, agent="random")
    feed(source, Lag(0.2), 2)
    rows, header = source.data.rows, ",".join(source.columns.names)
    with pytest.warns(DataWarning, match=r"action_0 cover only 0.1% of their range"):
        read(rows * [1, 1, 1, 1e-3, 1, 1, 1, 1])
    rows[20, 2] = -9999
    with pytest.warns(DataWarning, match="line 22, column obs_0: -9999 is far"):
        agent = read(rows)
    lost = 2 if names else 1  # a historian's reading is also the next state of the row before
    assert agent.learned.size == agent.data.size - lost and agent.learned.states.min() > -1
