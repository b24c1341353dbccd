"""What every solver must do, each against cvxpy, and every derivative against differences."""

import dataclasses
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import cvxpy as cp
import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box
from hypothesis import given
from hypothesis import strategies as st
from support import Oven, agent_for, feed

from kgp_rl import Tracking
from kgp_rl.control.budget import Budget
from kgp_rl.control.controller import Mpc
from kgp_rl.control.costs.declared import DeclaredCost
from kgp_rl.control.problem import Situation
from kgp_rl.control.safety.constants import BUFFER
from kgp_rl.control.solvers.condensing import Condenser
from kgp_rl.control.solvers.ilqr import Ilqr
from kgp_rl.control.solvers.quadratic import HardBounds, SoftBounds, minimise
from kgp_rl.control.solvers.registry import SOLVERS
from kgp_rl.control.solvers.sqp import Sqp
from kgp_rl.model.rollout import roll_out


def posed(env, horizon, episodes=2, forecast=None, hold=1, **options):
    """The problem of an agent that has seen random actions, a situation, and the agent."""
    agent = agent_for(env, horizon, agent="gp_mpc", follow_log=False, **options)
    feed(agent, env, episodes, hold=hold)
    agent.plan()
    problem = Mpc(agent.learner.task, agent.learner.model, 0.0).problem
    seen = agent.learned.states[10]
    window = problem.plant.window
    exogenous = np.tile(seen[window.sensors : window.observed], (problem.depth + 1, 1))
    if forecast is not None:
        exogenous[1:] = forecast
    std = problem.plant.regression.noise_stds
    now = Situation(
        state=problem.encoding.state(seen),
        before=seen,
        disturbance=0 * std,
        std=std,
        surprise=0 * std,
        exogenous=exogenous,
        last=problem.normaliser.encode(agent.learned.actions[9]),
        left=horizon,
        budget=Budget(None),
    )
    return problem, now, agent


def path_of(problem, now, controls):
    """By plain steps of the model."""
    offsets = np.tile(problem.plant.in_states(now.disturbance), (len(controls), 1))
    first = len(problem.plant.window.encoding.plain)
    offsets[:, first : first + now.exogenous.shape[1]] = np.diff(now.exogenous, axis=0)
    steps = len(controls)
    return roll_out(problem.plant, now.state, lambda t, _: controls[t], steps, offsets=offsets)[0]


class Spring(gymnasium.Env):
    """A damped mass on a softening spring. The episode terminates outside the range `alive`."""

    observation_space = Box(-np.inf, np.inf, (2,), float)
    action_space = Box(-1, 1, (1,), float)

    def __init__(self, alive=(-np.inf, np.inf)):
        self.alive = alive

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = self.np_random.uniform(-0.3, 0.3)
        self.v = 0.0
        return np.array([self.x, self.v]), {}

    def step(self, action):
        self.v += 0.1 * (3 * action[0] - np.sin(2 * self.x) - 0.5 * self.v)
        self.x += 0.1 * self.v
        terminated = not self.alive[0] < self.x < self.alive[1]
        return np.array([self.x, self.v]), 0.0, terminated, False, {}


class Case(NamedTuple):
    """A plant whose objective pulls the reading `column` beyond plus or minus `limit`."""

    make: Callable
    objective: Callable
    start: list[float]
    column: int
    limit: float
    history: int = 1


CASES = {
    "a dead time": Case(lambda: Oven(2), Tracking([1], targets=[75.0]), [50, 40], 1, 62.0, 3),
    "a speed": Case(Spring, lambda s, a, n: -((n[:, 0] - 1.5) ** 2), [0, 0], 1, 0.6),
    "a termination to avoid": Case(
        lambda: Spring((-0.4, np.inf)), lambda s, a, n: 9 - (n[:, 0] - 1.5) ** 2, [0, 0], 0, 0.7
    ),
    "a termination that pays": Case(
        lambda: Spring((-np.inf, 0.55)), lambda s, a, n: -30 - (n[:, 0] - 1.5) ** 2, [0, 0], 0, 0.5
    ),
    "a swing-up that pays": Case(
        lambda: gymnasium.make("Pendulum-v1"), lambda s, a, n: n[:, 0], [-0.6, 0.8, 0], 2, 4.0
    ),
}
STEPS = 30
each_solver = pytest.mark.parametrize("solver", SOLVERS)
each_case = pytest.mark.parametrize("name", CASES)


@cache
def limited(name, factor):
    """The problem of a case, with its limit times `factor`, and the situation at its start."""
    case = CASES[name]
    limits = {case.column: (-factor * case.limit, factor * case.limit)}
    options = {"objective": case.objective, "history": case.history, "repeat": 1, "depth": 20}
    problem, now, _ = posed(case.make(), 60, episodes=5, hold=4, limits=limits, **options)
    assert (problem.terminations is not None) == ("termination" in name)
    seen = np.resize([*case.start, 0.0], len(now.before))  # it has been there, with an action of 0
    last = problem.normaliser.encode(np.zeros(1))
    problem = dataclasses.replace(problem, control_range=np.array([[-1.0], [1.0]]))
    return problem, now._replace(state=problem.encoding.state(seen), last=last)


def closed_loop(solver, problem, now):
    """The observations and the controls, with the model for a plant."""
    planner = SOLVERS[solver](problem)
    rng = np.random.default_rng(0)
    start = None
    last = now.last

    def law(t, state):
        nonlocal start, last
        situation = now._replace(state=state.copy(), last=last, left=now.left - t)
        last, start = planner.solve(situation, start, rng)
        assert isinstance(start, planner.warm_start)
        return last

    states, controls = roll_out(problem.plant, now.state, law, STEPS)
    return problem.encoding.observation(states), controls


@each_solver
@each_case
@pytest.mark.parametrize("rate", [None, 0.3])
def test_a_solver_goes_up_to_a_limit_and_keeps_it_and_the_rates(solver, name, rate):
    case = CASES[name]
    problem, now = limited(name, 1)
    problem = dataclasses.replace(problem, rates=rate and np.array([rate]))
    seen, controls = closed_loop(solver, problem, now)
    assert 0.9 * case.limit < np.abs(seen[:, case.column]).max() < case.limit
    assert np.abs(controls).max() < 1 + 1e-8
    if rate:
        largest_move = np.abs(np.diff(controls, axis=0, prepend=now.last[None])).max()
        assert largest_move == pytest.approx(rate, abs=1e-8)


@each_solver
@each_case
def test_limits_and_rates_that_cannot_bind_change_nothing(solver, name):
    problem, now = limited(name, 1e4)
    seen, free = closed_loop(solver, dataclasses.replace(problem, limits=None), now)
    _, bound = closed_loop(solver, dataclasses.replace(problem, rates=np.array([2.5])), now)
    assert np.abs(seen[:, CASES[name].column]).max() > CASES[name].limit  # the real one does bind
    assert np.abs(bound - free).max() <= (0 if solver == "ilqr" else 1e-6)


@given(st.integers(0, 2**16))
def test_the_quadratic_program_is_cvxpys(seed):
    rng = np.random.default_rng(seed)
    root, gradient, rows = rng.normal(size=(6, 4)), rng.normal(0, 3, 4), rng.normal(size=(2, 4))
    soft = SoftBounds(rng.normal(size=(5, 4)), rng.normal(size=5), 30.0)
    found = minimise(root.T @ root, gradient, HardBounds(rows, -np.ones(6), np.ones(6)), soft)
    v = cp.Variable(4)
    short = cp.pos(soft.least - soft.rows @ v)
    price = cp.sum_squares(cp.multiply(soft.least > 0, short))
    price += cp.max(cp.multiply(soft.least <= 0, short)) ** 2
    cost = cp.sum_squares(root @ v) / 2 + gradient @ v + 15 * price
    cp.Problem(cp.Minimize(cost), [cp.abs(v) <= 1, cp.abs(rows @ v) <= 1]).solve("CLARABEL")
    assert np.allclose(found, v.value, atol=1e-3)
    assert soft.penalties(v.value[None]) == pytest.approx(15 * price.value)


@pytest.mark.parametrize(
    ("solver", "norm", "function", "slack"),
    [
        (Sqp, "square", False, 1e-4),
        (Sqp, "absolute", False, 0.01),
        (Sqp, "square", True, 1e-3),
        (Ilqr, "square", True, 0.05),
    ],
)
def test_a_plan_costs_what_cvxpys_does(solver, norm, function, slack, monkeypatch):
    for name, value in {
        "solvers.penalties.SMOOTHING": 1e-9,
        "safety.constants.TIGHTENING": 0,
        "safety.constants.BUFFER": 0,
        "terminal.base.TAIL": 0,
        "solvers.rollouts.SETTLED": -9,
    }.items():
        monkeypatch.setattr(f"kgp_rl.control.{name}", value)
    tracking, wanted = Tracking([1], [0], [2.0], norm), np.repeat([[42.0], [70.0]], [7, 13], 0)
    objective = (lambda *x: tracking(*x)) if function else tracking
    declared = {"exogenous": [0], "limits": {1: (None, 64)}, "rates": [25], "move_penalty": 0.01}
    problem, now, _ = posed(
        Oven(2), 60, forecast=wanted, objective=objective, history=3, depth=20, **declared
    )
    free = path_of(problem, now, np.zeros((20, 1)))[1:, 0]
    effects = np.transpose([path_of(problem, now, x[:, None])[1:, 0] - free for x in np.eye(20)])
    u = cp.Variable(20)
    errors, moves = (
        free + effects @ u - now.exogenous[:-1, 0],
        50 * cp.diff(cp.hstack([now.last, u])),
    )
    cost = 2 * (cp.sum_squares if norm == "square" else cp.norm1)(errors) + 0.01 * cp.sum_squares(
        moves
    )
    kept = [cp.abs(u) <= 1, cp.abs(moves) <= 25, free + effects @ u <= 64]
    best = cp.Problem(cp.Minimize(cost), kept).solve("CLARABEL")
    assert (free + effects @ u.value).max() > 63.99 and np.abs(moves.value).max() > 24.99

    first, rest = solver(problem).solve(now, None, np.random.default_rng(0))
    later = rest.controls[:-1] if solver is Sqp else rest.controls[:-1, rest.best]
    u.value = np.r_[first, later.ravel()]
    assert cost.value == pytest.approx(best, rel=10 * slack)
    assert np.max(kept[1].violation()) < 1e-6 and np.max(kept[2].violation()) < 0.01 + 10 * slack


@pytest.fixture(scope="module")
def pendulum():
    """It has an angle, a history and a curved model."""
    objective = Tracking([0, 2], targets=[1, 0], weights=[3, 0.1])
    options = {"objective": objective, "history": 2, "move_penalty": 0.1, "depth": 6}
    return posed(gymnasium.make("Pendulum-v1"), 60, limits={1: (-0.5, 2)}, **options)


def differences(function, x):
    return np.stack(
        [(function(x + h) - function(x - h)) / 2e-5 for h in 1e-5 * np.eye(x.shape[-1])], -1
    )


def test_the_condensed_slopes_are_those_of_a_rollout(pendulum):
    problem, now, _ = pendulum
    now = now._replace(disturbance=np.array([0.1, -0.02]), exogenous=now.exogenous[:7])
    controls = np.sin(np.arange(6.0))
    condense, own = Condenser(problem.plant, np.eye(6)), problem.plant.window.predicted

    def steps(u):
        path = path_of(problem, now, u[:, None])
        return np.hstack([path[:-1], u[:, None], path[1:]])

    path = path_of(problem, now, controls[:, None])[:, own]
    tape, slopes, _ = condense(now, path, controls[:, None])
    assert np.allclose(tape[condense.steps], steps(controls))
    assert np.allclose(slopes[condense.steps][..., :-1], differences(steps, controls), atol=1e-5)
    gaps = 1e-4 * np.arange(7)[:, None]
    tape, slopes, _ = condense(now, path + gaps, controls[:, None])
    assert np.allclose((tape + slopes[:, -1])[condense.path], path, rtol=0, atol=1e-5)


def test_a_feedback_only_changes_the_variables_of_the_condensed_slopes(pendulum):
    problem, now, _ = pendulum
    now = now._replace(exogenous=now.exogenous[:7])
    rng = np.random.default_rng(0)
    gain = rng.normal(0, 0.1, (1, len(now.state)))
    plain, closed = (Condenser(problem.plant, np.eye(6), x) for x in (None, gain))
    path = now.state[problem.plant.window.predicted] + np.linspace(0, [0.3, -0.2], 7)
    controls = rng.uniform(-1, 1, (6, 1))
    slopes = closed(now, path, controls).slopes
    to_moves = np.vstack([slopes[closed.controls.ravel()], np.eye(7)[-1]])
    assert np.allclose(slopes, plain(now, path, controls).slopes @ to_moves)
    by_gain = (gain @ slopes[closed.steps[:, : len(now.state)]])[:, 0]
    assert np.allclose(to_moves[:-1], np.eye(6, 7) + by_gain)


@pytest.mark.parametrize("norm", ["square", "absolute"])
def test_a_declared_cost_is_the_objective_with_its_gradient(pendulum, norm):
    problem, _, agent = pendulum
    task, steps = agent.learner.task, problem.scales.samples[1:9]
    task = dataclasses.replace(task, tracking=dataclasses.replace(task.tracking, norm=norm))
    cost, d = DeclaredCost(task, problem.plant), problem.encoding.size
    rewards, gradient, curvature = cost.quadratic(steps)
    if norm == "square":
        before, after = (problem.encoding.observation(x) for x in (steps[:, :d], steps[:, -d:]))
        assert np.allclose(rewards, task.objective(before, 2 * steps[:, d:-d], after))
    expected = differences(cost.rewards, steps)
    assert np.allclose(gradient, expected[:, cost.inputs], atol=1e-5)
    assert not np.delete(expected, cost.inputs, 1).any()
    assert np.linalg.eigvalsh(curvature).min() > -1e-9


def test_the_limits_slopes_are_differences_and_their_backoffs_grow_with_the_band(pendulum):
    problem, now, _ = pendulum
    limits, states = problem.limits, problem.scales.samples[:6, : len(now.state)]
    slopes = limits.with_slopes(states)[1]
    assert np.allclose(
        slopes, differences(limits, states)[..., problem.plant.window.predicted], atol=1e-5
    )
    narrow, wide = (limits.backoffs(slopes[[0] * 6], k * now.std) - BUFFER for k in (1, 2))
    assert np.allclose(wide, 2 * narrow) and (narrow > 3 * np.abs(slopes[0]) @ now.std).all()


@pytest.mark.parametrize("name", ["learned", "saturating"])
def test_a_probed_cost_has_the_gradient_of_its_shaped_reward(name):
    env = gymnasium.wrappers.TransformReward(gymnasium.make("Pendulum-v1"), lambda r: np.sin(r / 4))
    bell = {"objective": lambda s, a, n: (-(n[:, 2] ** 2) + n[:, 0] - a[:, 0] ** 2).exp()}
    problem, *_ = posed(env, 60, **bell if name == "saturating" else {})
    cost, steps = problem.cost, problem.scales.samples[1:9] * 0.9
    expected = differences(lambda x: cost.shaped(cost.rewards(x)), steps)
    assert np.allclose(cost.quadratic(steps)[1], expected[:, cost.inputs], atol=2e-3)
    assert np.abs(expected).max() > 0.1
