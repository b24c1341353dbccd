"""The backward pass of iLQR against SciPy and against one dense least-squares problem."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.linalg import solve_discrete_are

from kgp_rl.model.riccati import repeated_cost, riccati

D, M, T = 3, 2, 6
SEEDS = st.integers(0, 2**16)


def problem(seed):
    rng = np.random.default_rng(seed)
    roots = rng.normal(size=(T, 1, D + 1 + M, D + 1 + M))
    moves = np.concatenate([rng.normal(0, 0.5, (T, 1, D, D + 1 + M)), roots[:, :, :1] * 0], 2)
    moves[..., D, D] = 1
    return roots @ roots.mT + 0.1 * np.eye(D + 1 + M), moves, np.append(rng.normal(size=D), 1)


def follow(laws, moves, state):
    for law, move in zip(laws[:, 0], moves[:, 0], strict=True):
        yield law @ state
        state = move @ np.r_[state, law @ state]


@given(SEEDS)
def test_the_laws_minimise_the_total_cost(seed):
    costs, moves, start = problem(seed)
    # Each w is an affine function of all the actions, so the total is one quadratic in them.
    state, total = np.hstack([start[:, None], np.zeros((D + 1, T * M))]), 0
    for t in range(T):
        w = np.vstack([state, np.eye(1 + T * M)[1 + t * M :][:M]])
        total, state = total + w.T @ costs[t, 0] @ w, moves[t, 0] @ w
    best = -np.linalg.solve(total[1:, 1:], total[1:, 0])
    laws = riccati(costs, moves, None, np.zeros((D + 1, D + 1)))[0]
    assert np.allclose(np.concatenate(list(follow(laws, moves, start))), best, atol=1e-6)


@given(SEEDS)
def test_steps_stay_within_their_bounds_and_a_fixed_control_has_no_feedback(seed):
    costs, moves, _ = problem(seed)
    room = np.ones((2, T, 1, M)) * np.array([-0.05, 0.1])[:, None, None, None]
    laws = riccati(costs, moves, room, np.zeros((D + 1, D + 1)))[0]
    steps = laws[..., -1]
    assert (steps >= -0.05).all()
    assert (steps <= 0.1).all()
    assert np.isin(steps, [-0.05, 0.1]).any()
    wide = riccati(costs, moves, 1e9 * room, np.zeros((D + 1, D + 1)))[0]
    assert np.allclose(wide, riccati(costs, moves, None, np.zeros((D + 1, D + 1)))[0])
    assert (np.abs(laws[..., :-1][(steps == -0.05) | (steps == 0.1)]) < 1e-9).all()


@given(SEEDS)
def test_doubling_reaches_the_riccati_equations_solution(seed):
    costs, moves, _ = problem(seed)
    cost, move, root = costs[0, 0], moves[0, 0], 0.9**0.5
    expected = solve_discrete_are(
        root * move[:, : D + 1],
        root * move[:, D + 1 :],
        cost[: D + 1, : D + 1],
        cost[D + 1 :, D + 1 :],
        s=cost[: D + 1, D + 1 :],
    )
    assert np.allclose(repeated_cost(cost, move, 9, 0.9), expected, rtol=1e-6)
