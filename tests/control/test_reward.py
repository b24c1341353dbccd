"""The learned reward, the model of terminations, and the reward's quadratic model."""

import gymnasium
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import agent_for

from kgp_rl import train
from kgp_rl.control.costs.expansion import Expansion
from kgp_rl.control.costs.reward import fit_reward
from kgp_rl.control.costs.terminations import fit_terminations
from kgp_rl.model.angles import find_angles

REWARDS = {
    "tips": lambda x: -np.abs(x[:, 4] - 0.37) - 3 * np.abs(x[:, 6] + 0.2),
    "tracking": lambda x: 1 - np.abs(x[:, 4] - x[:, 1]) - 0.1 * x[:, 3] ** 2,
    "distance": lambda x: -np.hypot(x[:, 4] - 0.5, x[:, 5] + 0.25),
    "form": lambda x: -((x[:, 4] - 2 * x[:, 5] + x[:, 6]) ** 2) - (x[:, 6] - 1) ** 2,
    "progress": lambda x: np.hypot(x[:, 0], x[:, 1]) - np.hypot(x[:, 4], x[:, 5]),
    "bell": lambda x: np.exp(-4 * (x[:, 4] + x[:, 5] - 0.3) ** 2 - x[:, 6] ** 2),
}

USUAL = {"rate": 0.001, "moves": np.full(3, 0.1), "points": 100}


def learned(function, x):
    """Rows are three states, an action and three next states."""
    return fit_reward(x, function(x), find_angles(x[:, :3]), 200, None, True)


@pytest.mark.parametrize("name", REWARDS)
def test_common_costs_are_learned_to_their_tips_and_beyond_the_data(name):
    rng = np.random.default_rng(0)
    model, queries = learned(REWARDS[name], rng.normal(size=(80, 7))), rng.normal(0, 2, (500, 7))
    queries = queries[REWARDS[name](queries) < 2]  # a prediction may only so far exceed the data
    assert model.logarithmic == (name == "bell")
    assert np.abs(model(queries) - REWARDS[name](queries)).max() < 0.01


def test_a_bell_is_learned_although_it_underflows_far_away():
    x = np.random.default_rng(0).normal(size=(120, 7))
    x[::2, 4] += 30
    model = learned(REWARDS["bell"], x)
    assert REWARDS["bell"](x).min() == 0
    assert np.allclose(model(x), REWARDS["bell"](x), atol=1e-4)


def test_the_gp_takes_what_the_trend_cannot():
    def wavy(x):
        return np.sin(2 * x[:, 4] + x[:, 5])

    rng = np.random.default_rng(0)
    model, queries = learned(wavy, rng.uniform(-2, 2, (300, 7))), rng.uniform(-2, 2, (200, 7))
    assert np.abs(model(queries) - wavy(queries)).mean() < 0.002


def test_a_kink_is_not_placed_where_no_data_have_passed_it():
    x = np.random.default_rng(0).normal(size=(60, 7))
    x[:, 6] = 1 + np.abs(x[:, 6])
    model, beyond = learned(REWARDS["tips"], x), x[:1].copy()
    beyond[:, 6] = 0.5
    assert model(beyond) == pytest.approx(REWARDS["tips"](beyond), abs=1e-3)


def test_progress_is_planned_as_a_cost_on_the_way_left():
    x = np.random.default_rng(0).normal(size=(80, 7))
    x[:, 4:] = x[:, :3] + 0.1 * x[:, 4:]  # a step is short, so neither distance alone explains it
    model = learned(REWARDS["progress"], x).for_plans(x, steps=20)
    distances = np.hypot(x[:, 4], x[:, 5])
    way_left = distances - distances.min()
    assert np.allclose(model(x), -way_left / 20, atol=1e-5)
    assert np.allclose(model.forgone(x), -2 * way_left, atol=1e-4)


def test_terminations_are_the_fewest_limits_that_explain_them():
    rng = np.random.default_rng(0)
    alive, final = rng.uniform(-1, 1, (200, 3)), rng.uniform(-0.5, 0.5, (6, 3))
    final[:, 1], final[0, 2] = 1.1, 3.0
    terminations = fit_terminations(alive, final, np.full(6, -7.0), **USUAL)
    chance, paid = terminations(np.array([[0, 1.2, 0], [0, 0, 0], [0, 0, 3.0], [0, -1.2, 0]]))
    assert terminations.sensors.tolist() == [1]
    assert chance[0] > 0.8 > 0.01 > chance[1:].max()
    assert paid[0] == pytest.approx(-7)


def test_of_two_limits_that_explain_the_same_terminations_neither_counts_alone():
    alive = np.random.default_rng(0).uniform(-1, 1, (200, 2))
    terminations = fit_terminations(alive, np.array([[1.2, -1.2]]), np.zeros(1), **USUAL)
    chance = terminations(np.array([[1.2, -1.25], [1.2, 0], [0, -1.2]]))[0]
    assert chance[0] > 0.5 > 0.01 > chance[1:].max()


def test_a_termination_amid_the_states_survived_is_learned_with_its_reward():
    rng = np.random.default_rng(0)
    states = rng.uniform(-1, 1, (400, 2))
    inside = np.hypot(*(states - 0.3).T) < 0.4
    terminations = fit_terminations(
        states[~inside], states[inside], np.full(inside.sum(), 9.0), **USUAL
    )
    chance, paid = terminations(np.array([[0.3, 0.3], [-0.6, -0.6]]))
    assert chance[0] > 0.5 > 0.05 > chance[1]
    assert paid[0] == pytest.approx(9, abs=0.1)


@pytest.mark.parametrize("seed", range(3))
def test_one_stray_termination_puts_no_risk_where_the_agent_rests(seed):
    rng = np.random.default_rng(seed)
    resting, roaming = 0.1 * rng.normal(size=(500, 3)), rng.uniform(-1, 1, (100, 3))
    final, options = np.full((1, 3), 0.7), USUAL | {"rate": 0.0}
    terminations = fit_terminations(np.vstack([resting, roaming]), final, np.ones(1), **options)
    assert terminations(final)[0] > 0.3
    assert not terminations(resting)[0].any()


def test_a_fall_at_the_last_step_does_not_move_the_limit():
    env = gymnasium.make("CartPole-v1")
    agent, rng, falls = agent_for(env, 12, agent="gp_mpc"), np.random.default_rng(0), set()
    for episode in range(40):
        state = env.reset(seed=episode)[0]
        for step in range(12):
            action = int(rng.random() < 0.8)
            after, _, fell, *_ = env.step(action)
            agent.observe(state, action, 1.0 - fell, after, step=step, terminated=fell)
            state = after
            if fell:
                falls.add(step)
                break
    agent.plan()
    model = agent.learner.model
    assert {10, 11} <= falls
    assert model.terminations.sensors.tolist() == [2]
    assert model.terminations.rest is None
    assert model.scales.reward_spread == 0


@given(st.integers(0, 2**16))
def test_the_expansion_of_a_quadratic_is_exact(seed):
    rng = np.random.default_rng(seed)
    root, scale = np.tril(rng.uniform(0.5, 1, (3, 3))), np.array([1e3, 1.0, 1e-3, 1.0])
    form = root @ root.T / np.outer(scale[:3], scale[:3])
    x = rng.normal(size=(20, 4)) * scale
    expansion = Expansion(lambda z: -(z[:, :3] @ form * z[:, :3]).sum(1) / 2, x, scale)
    _, slope, bend = expansion(x)
    assert expansion.inputs.tolist() == [0, 1, 2]
    assert np.allclose(slope * scale[:3], -x[:, :3] @ form * scale[:3], atol=1e-6)
    assert np.allclose(np.triu(bend, 1), np.triu(form, 1), rtol=1e-4, atol=0)
    # The secant is interpolated between coarse probes, which can raise the diagonal.
    ratios = np.diagonal(bend, 0, 1, 2) / form.diagonal()
    assert ratios.min() > 0.9999 and np.median(ratios) < 1.5


def test_a_newton_step_on_an_absolute_error_lands_on_its_tip():
    x = np.array([[-2.0], [0.4], [0.55], [3.0]])
    _, slope, bend = Expansion(lambda z: -np.abs(z[:, 0] - 0.5), x, np.ones(1))(x)
    assert (np.abs(x + slope / bend[:, 0] - 0.5) < 0.1 * np.abs(x - 0.5)).all()


def test_a_wrong_trend_that_confirms_itself_gives_way_to_a_single_term():
    """Holding 48 makes -|T - 48| - |set-point - 48| exact on all that this seed sees."""
    env = gymnasium.make("kgp_rl/Heater-v0")
    agent = agent_for(env, agent="auto", seed=4)
    train(agent, env, 5)
    assert abs(np.diff(agent.data.states[-1])) < 0.1
