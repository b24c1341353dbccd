from dataclasses import replace

import gymnasium
import numpy as np
import pytest
from scipy.stats import norm
from support import Corridor, agent_for

from kgp_rl import InputError, train
from kgp_rl.errors import TrivialTaskWarning
from kgp_rl.evaluation.oracle import find_oracle
from kgp_rl.evaluation.regret import Scorer


def oracle_of(name, horizon=None, **options):
    env = gymnasium.make(name, max_episode_steps=horizon, **options)
    return env, find_oracle(env, env.spec.max_episode_steps)


def uniform(env):
    return lambda states, step: np.full(env.action_space.n, 1 / env.action_space.n)


@pytest.mark.parametrize(
    ("name", "horizon", "optimal", "random"),
    [
        ("kgp_rl/DoubleWell-v0", None, 0.7839, -0.3986),
        ("kgp_rl/GridWorld-v0", None, 2.1564, -0.0932),
        ("FrozenLake-v1", None, 0.7442, None),
        ("CliffWalking-v1", 50, -13, None),
        ("Taxi-v4", None, 7.93, None),
    ],
)
def test_known_values(name, horizon, optimal, random):
    env, oracle = oracle_of(name, horizon)
    assert oracle.optimal_value == pytest.approx(optimal, abs=5e-5)
    assert random is None or oracle.evaluate(uniform(env)) == pytest.approx(random, abs=5e-5)


def test_double_well_against_the_papers_own_grid():
    x, value = np.linspace(-2, 2, 121), np.zeros(121)
    means = x[:, None] + 0.1 * ((x - x**3)[:, None] + [-1, 0, 1])
    moves = norm.pdf(x, means[..., None], 0.07)
    goal = np.abs(x - 1) <= 0.1 + 1e-9
    for _ in range(40):
        value = (moves @ (goal - 0.01 + ~goal * value) / moves.sum(-1)).max(1)
    oracle = oracle_of("kgp_rl/DoubleWell-v0")[1]
    assert oracle.q(np.array([[-1.0]]), 0).max() == pytest.approx(0.78387, abs=5e-6)
    assert value[30] == pytest.approx(0.78387, abs=3e-3)
    assert oracle.values.min() < -0.1  # so the paper's box, 0 <= V, excludes V*


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("kgp_rl/DoubleWell-v0", {}),
        ("kgp_rl/KernelMDP-v0", {"stage_dependent": True}),
        ("FrozenLake-v1", {}),
    ],
)
def test_mean_regret_is_the_gap_of_exact_policy_evaluation(name, options):
    env, oracle = oracle_of(name, **options)
    regrets = train(agent_for(env, agent="random"), env, 300).regrets
    gap = oracle.optimal_value - oracle.evaluate(uniform(env))
    assert abs(regrets.mean() - gap) < 3.5 * regrets.std() / 300**0.5


def test_the_inertial_well_needs_swinging():
    env, oracle = oracle_of("kgp_rl/InertialWell-v0")
    assert max(oracle.evaluate(lambda s, h, row=row: row) for row in np.eye(3)) < -0.49
    returns = []
    for seed in range(100):
        state, done, rewards = env.reset(seed=seed)[0], False, []
        while not done:
            state, reward, *ends, _ = env.step(oracle.q(state[None], len(rewards)).argmax())
            rewards.append(reward)
            done = any(ends)
        returns.append(sum(rewards))
    assert np.mean(returns) == pytest.approx(oracle.optimal_value, abs=0.02)
    assert oracle.optimal_value > 0.7


def test_the_printed_grid_world_is_trivial():
    env, oracle = oracle_of("kgp_rl/GridWorld-v0", 5, size=9)
    assert oracle.optimal_value == pytest.approx(-0.05)
    with pytest.warns(TrivialTaskWarning):
        Scorer(env, 5)


def test_no_optimum_is_invented():
    assert oracle_of("Taxi-v4", fickle_passenger=True)[1] is None
    doubled = gymnasium.wrappers.TransformReward(gymnasium.make("FrozenLake-v1"), lambda r: 2 * r)
    assert find_oracle(doubled, 100) is None
    env = gymnasium.make("CartPole-v1")
    plain, referred = (
        train(agent_for(env, agent="random"), env, 2, reference_return=r) for r in (None, 500)
    )
    assert (plain.regrets, plain.regret_kind, plain.optimal_value) == (None, None, None)
    assert (referred.regret_kind, referred.optimal_value) == ("realised", None)
    assert np.array_equal(referred.regrets, 500 - plain.returns)


def test_a_table_of_ones_own():
    env = Corridor(cells=3)
    env.P = [[1.0, 2.0]]
    assert find_oracle(env, 5) is None
    env.P = {
        s: {
            a: [(1.0, max(s + a, 0), (s + a == 2) - 0.001 * abs(a), s + a >= 2)] for a in (-1, 0, 1)
        }
        for s in range(3)
    }
    result = train(agent_for(env, 5, agent="random"), env, 5)
    assert result.optimal_value == pytest.approx(0.998)
    assert np.allclose(result.regrets, 0.998 - result.returns)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda model: vars(model), "is not a kgp_rl.envs.Model"),
        (lambda model: replace(model, states=model.states[:, 0]), r"states \(S, d\)"),
        (lambda model: replace(model, start_weights=np.ones(2)), "one weight for each start"),
        (lambda model: replace(model, states=model.states[1:]), r"moves \(n A, S\)"),
        (
            lambda model: replace(model, step=lambda *at: [2 * x for x in model.step(*at)]),
            "sum to at most 1",
        ),
    ],
)
def test_a_faulty_model_of_the_users_own_is_refused(change, message):
    env = gymnasium.make("kgp_rl/GridWorld-v0")
    model = change(env.unwrapped.oracle_model())
    env.unwrapped.oracle_model = lambda: model
    with pytest.raises(InputError, match=message):
        find_oracle(env, 5)
