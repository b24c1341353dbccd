"""The backward pass against plain, independent versions of the papers' algorithms."""

import cvxpy as cp
import gymnasium
import numpy as np
import pytest
import torch
from support import agent_taking_any, dense_posterior, feed, gram, kernel, tensor

from kgp_rl.errors import OptimismWarning
from kgp_rl.value.surrogates.base import pair_with_actions
from kgp_rl.value.surrogates.kernel import InducingSurrogate
from kgp_rl.value.surrogates.table import TableSurrogate

H, RIDGE, BETA = 3, 0.3, 0.4
TEXTBOOK = {
    "textbook": True,
    "pooled": False,
    "prior_mean": "zero",
    "action_sharing": 0.0,
    "learn_hyperparameters": False,
    "max_reward": 1.0,
    "min_value": 0.0,
    "ridge": RIDGE,
    "beta": BETA,
}
ENV = gymnasium.make("kgp_rl/KernelMDP-v0", max_episode_steps=H)
STATES = ENV.unwrapped.states
PAIRS = np.column_stack([STATES.repeat(3, 0), np.tile(range(3), 16)])


def product(state_kernel):
    return lambda a, b: state_kernel(a[:, :2], b[:, :2]) * (a[:, 2:] == b[:, 2])


MATERN = product(lambda a, b: gram("matern32", a, b, 0.5))


def planned(episodes=12, kernel=None, **options):
    """The agent's Q (H, 16, 3), and the data. It plans twice, so that factors grow."""
    kernel = {"lengthscale": 0.5, **(kernel or {})}
    agent = agent_taking_any(ENV, kernel=kernel, **TEXTBOOK | options)
    rows = feed(agent, ENV, episodes // 2)
    agent.plan()
    rows += feed(agent, ENV, episodes // 2, seed=1)
    agent.plan()
    q = [agent.learner.plan.predict(tensor(STATES), h)[0].numpy() for h in range(H)]
    return np.array(q), rows, agent


def induction(rows, regress, value_step, *, pooled=False, known=None, buffer=None):
    """`regress(z, y)` is the optimistic estimate on PAIRS; `value_step(v, left)` is on STATES."""
    value, q = np.zeros(16), []
    for h in reversed(range(H)):
        own = [row for row in rows if pooled or row[0] == h][-(buffer or 0) :]
        z = np.array([[*row[1], row[2]] for row in own])
        y = np.array([value[np.abs(STATES - row[4]).sum(1).argmin()] for row in own])
        y = y + (known is None) * np.array([row[3] for row in own])
        q.insert(0, regress(z, y).reshape(16, 3) + (0 if known is None else known))
        value = value_step(q[0].max(1), H - h)
    return np.array(q)


def ucb(k, beta):
    def regress(z, y):
        mean, std = dense_posterior(k, z, y, PAIRS, RIDGE)
        return mean + beta * std

    return regress


def clip(values, left):
    return values.clip(0, left)


def qcqp(values, left):
    matrix, alpha = gram("matern32", STATES, STATES, 0.5), cp.Variable(16)
    constraints = [
        cp.quad_form(alpha, matrix) <= 1.5**2,
        matrix @ alpha >= 0,
        matrix @ alpha <= left,
    ]
    cp.Problem(cp.Minimize(cp.sum_squares(matrix @ alpha - values)), constraints).solve()
    return matrix @ alpha.value


GRID = {"anchors": "grid", "max_anchors": 16, "radius": 1.5}


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"pooled": True},
        {"buffer": 8},
        {"model": "reference", "projection": {**GRID, "solver": "cvxpylayers"}},
        {"reward_fn": ENV.unwrapped.expected_reward},
    ],
)
def test_kovi_proj(options):
    q, rows, _ = planned(**{"projection": GRID, **options})
    known = ENV.unwrapped.payoffs[..., 0] if "reward_fn" in options else None
    shape = {key: options[key] for key in ("pooled", "buffer") if key in options}
    assert np.allclose(q, induction(rows, ucb(MATERN, BETA), qcqp, known=known, **shape), atol=1e-4)


@pytest.mark.parametrize(("name", "beta"), [("kovi0", BETA), ("lsvi_eps", 0)])
def test_ridge_baselines(name, beta):
    matrix = gram("matern32", STATES, STATES, 0.5)
    smoother = matrix @ np.linalg.inv(matrix + 1e-3 * np.eye(16))
    q, rows, _ = planned(agent=name, projection=GRID)
    assert np.allclose(q, induction(rows, ucb(MATERN, beta), lambda v, _: smoother @ v))


def test_kovi():
    q, rows, _ = planned(agent="kovi")
    assert np.allclose(q, induction(rows, ucb(MATERN, BETA / RIDGE**0.5), clip))


def test_textbook_kovi_acts_on_the_clipped_q():
    """A huge bonus clips every action to the ceiling, so they tie. Unclipped, they do not."""
    for textbook, distinct in ((True, 3), (False, 1)):
        agent = planned(agent="kovi", beta=100.0, textbook=textbook)[2]
        assert len({agent.act(STATES[5], 0) for _ in range(50)}) == distinct


def test_lsvi_ucb_in_feature_space():
    def features(z):
        affine = np.column_stack([np.ones(len(z)), z[:, :2] / 0.5])
        return (np.eye(3)[z[:, 2].astype(int), :, None] * affine[:, None]).reshape(len(z), 9)

    def regress(z, y):
        inverse, at = (
            np.linalg.inv(RIDGE * np.eye(9) + features(z).T @ features(z)),
            features(PAIRS),
        )
        return at @ inverse @ features(z).T @ y + BETA * np.sqrt((at @ inverse * at).sum(1))

    q, rows, _ = planned(agent="lsvi_ucb")
    assert np.allclose(q, induction(rows, regress, clip))


def test_ucbvi_by_counts():
    def regress(z, y):
        visits = (PAIRS[:, None] == z).all(-1)
        return visits @ y / (visits.sum(1) + RIDGE) + BETA / np.sqrt(visits.sum(1) + RIDGE)

    q, rows, agent = planned(60, agent="ucbvi")
    assert isinstance(agent.learner.plan.stages[0].surrogate, TableSurrogate)
    assert np.allclose(q, induction(rows, regress, clip))


def test_novi_approaches_kovi_with_its_empirical_ntk():
    gaps = []
    for width in (16, 256, 4096):
        network = {"width": width, "input_scale": 1.0, "output_scale": 1.0}
        q, rows, agent = planned(agent="novi", network=network)
        surrogate = agent.learner.plan.stages[0].surrogate

        def ntk(a, b, net=surrogate.network, inputs=surrogate.inputs):
            left, right = (net.features(inputs(tensor(z)), net.initial) for z in (a, b))
            return (left @ right.T).numpy()

        gaps.append(np.abs(q - induction(rows, ucb(ntk, BETA / RIDGE**0.5), clip)).max())
    assert gaps[0] > gaps[1] > gaps[2]
    assert gaps[2] < min(gaps[0] / 5, 0.002)


def test_novi_stores_each_feature_at_the_weights_of_its_own_time():
    network = {"width": 8, "input_scale": 1.0, "output_scale": 1.0}
    agent = agent_taking_any(
        ENV, agent="novi", kernel={"lengthscale": 1.0}, network=network, **TEXTBOOK
    )
    matrix = RIDGE * torch.eye(48).double()
    for episode in range(4):
        _, state, action, *_ = feed(agent, ENV, 1, seed=episode)[0]
        agent.plan()
        stage = agent.learner.plan.stages[0]
        net, weights = stage.surrogate.network, stage.weights[:-1].view(8, 6)
        z = stage.surrogate.inputs(
            pair_with_actions(tensor(state[None]), agent.learner.setup.grid)
        )[0]
        features = net.features(z, weights)
        matrix += features[action].outer(features[action])
    bonus = (features @ matrix.inverse() * features).sum(1).sqrt()
    assert torch.allclose(z.norm(dim=1), tensor(1.0))
    assert torch.allclose(
        stage.beta * agent.learner.plan.predict(tensor(state[None]), 0)[2][0], BETA * bonus
    )


def test_separate_rewards_have_their_own_regression_and_band():
    q, rows, _ = planned(
        agent="kovi", textbook=False, pooled=True, reward="separate", reward_ridge=0.01
    )
    z, rewards = np.array([[*r[1], r[2]] for r in rows]), np.array([r[3] for r in rows])
    mean, std = dense_posterior(MATERN, z, rewards, PAIRS, 0.01)
    band = (mean + BETA * std).reshape(16, 3)
    assert np.allclose(q, induction(rows, ucb(MATERN, BETA), clip, pooled=True, known=band))


@pytest.mark.parametrize("name", ["kovi_proj", "kovi"])
def test_inducing_points_are_exact_when_they_hold_every_input(name):
    options = {"agent": name, "pooled": True, "projection": GRID, "episodes": 200}
    exact, sparse = planned(model="exact", **options), planned(max_points=48, **options)
    for agent in (exact[2], sparse[2]):
        feed(agent, ENV, 5, seed=7)
        agent.plan()
    assert isinstance(sparse[2].learner.plan.stages[0].surrogate, InducingSurrogate)
    assert np.allclose(exact[0], sparse[0], atol=1e-7)
    q = [agent.learner.plan.predict(tensor(STATES), 0)[0] for agent in (exact[2], sparse[2])]
    assert torch.allclose(*q, atol=1e-7)


def test_the_batched_stages_equal_separate_gps_when_episodes_end_early():
    env, learners = gymnasium.make("FrozenLake-v1", max_episode_steps=9), []
    for model in ("exact", "reference"):
        agent = agent_taking_any(
            env, kernel=kernel("rbf", 2.0), model=model, projection=GRID, **TEXTBOOK
        )
        for seed in range(3):
            feed(agent, env, 3, seed)
            agent.plan()
        learners.append(agent.learner)
    for batched, single in zip(*(one.plan.stages for one in learners), strict=True):
        assert torch.allclose(batched.optimistic_values, single.optimistic_values, atol=1e-9)
    assert learners[0].statistics() == pytest.approx(learners[1].statistics())


def test_optimistic_projection_stays_above_the_targets_or_warns():
    def undershoot(prior, optimistic):
        projection = GRID | {"radius": 0.5, "optimistic": optimistic}
        plan = planned(60, prior_mean=prior, projection=projection)[2].learner.plan
        return min(stage.residual().min().item() for stage in plan.stages)

    assert undershoot("ceiling", False) < -0.01
    assert undershoot("ceiling", True) > -1e-7
    with pytest.warns(OptimismWarning, match="radius"):
        assert undershoot("zero", True) == pytest.approx(undershoot("zero", False))


@pytest.mark.parametrize("anchors", ["observed", "pivoted"])
def test_anchors_are_states_seen_at_that_stage(anchors):
    options = {"anchors": anchors, "max_anchors": 5, "weights": "visits", "radius": 1.0}
    _, rows, agent = planned(40, projection=options)
    nodes = agent.learner.plan.stages[2].nodes
    assert len(nodes.states) == 5
    assert set(map(tuple, nodes.states.tolist())) <= {tuple(row[1]) for row in rows if row[0] == 2}
    assert nodes.weights.sum() == 40 + 5
