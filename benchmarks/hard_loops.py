"""Loops that strain the QP or the model: unstable plants, and spare actuators."""

from common import arguments, over, row

# isort: split
import copy

import numpy as np
import pandas as pd
from control import spread
from gymnasium.spaces import Box
from oracles import play, score
from scipy.linalg import expm, solve_discrete_are
from tracking import TEST_SEEDS, agent_for

from kgp_rl import Tracking, make_agent
from kgp_rl.envs.classical import PI
from kgp_rl.envs.scheduled import PERIOD, Process


def sampled(rates, pushes, seconds):
    """The matrices A and B of a step, from those of the differential equation."""
    size = len(rates)
    both = expm(seconds * np.block([[np.array(rates), np.array(pushes)], [np.zeros(size + 1)]]))
    return both[:size, :size], both[:size, size:]


def rod(pole):
    return sampled([[0, 1], [1, 0]], [[0], [1]], np.log(pole))


def cart_and_pole(pole):
    """The cart's place and the pole's angle come first, and then their speeds."""
    rates = [[0, 0, 1, 0], [0, 0, 0, 1], [0, 0, 0, 0], [0, 1, 0, 0]]
    return sampled(rates, [[0], [0], [1], [-1]], np.log(pole))


def runaway(pole):
    return np.array([[pole]]), np.array([[pole - 1]])


def spiral(pole):
    turn = np.array([[np.cos(0.5), np.sin(0.5)], [-np.sin(0.5), np.cos(0.5)]])
    return pole * turn, np.array([[0], [1.0]])


UNSTABLE = {kind.__name__: kind for kind in (runaway, rod, spiral, cart_and_pole)}
MOVE_PENALTY = 0.1


def places(a):
    """How many states, from the first on, are to be held at 0."""
    return max(len(a) // 2, 1)


def regulator(a, b):
    """The LQR for the places' squares and the moves', as a gain on (state, last action)."""
    size = len(a)
    wide = np.block([[a, b], [np.zeros(size), 1]])
    moved = np.vstack([b, 1])
    cost = solve_discrete_are(
        wide, moved, np.diag(1.0 * (np.arange(size + 1) < places(a))), MOVE_PENALTY
    )
    return np.linalg.solve(MOVE_PENALTY + moved.T @ cost @ moved, moved.T @ cost @ wide)


def from_table(rows, sensors, low, high, **declared):
    """The policy for a log whose columns are the sensors, any others, and the actions."""
    table = pd.DataFrame(rows).add_prefix("c")
    observed = table.shape[1] - len(low)
    actions = Box(np.array(low, float), np.array(high, float), dtype=np.float64)
    agent = make_agent(
        Box(-np.inf, np.inf, (observed,), np.float64), actions, None, agent="auto", **declared
    )
    columns = list(table)
    agent.observe_log(table, observations=columns[:observed], actions=columns[observed:])
    return agent.policy()


def over_lqr(name, pole, depth, seed):
    """From starts off the target, and under noise that shakes the plant. Every state is read."""
    a, b = UNSTABLE[name](pole)
    gain = regulator(a, b)
    rng = np.random.default_rng(seed)
    size = 0.05 / np.abs(gain).max()

    def run(act, state, shakes):
        action, rows, cost = np.zeros(1), [], 0.0
        for step, shake in enumerate(shakes):
            seen = state + rng.normal(0, 1e-3 * size, len(a))
            before, action = action, act(seen, step, action).clip(-1, 1)
            rows.append([*seen, *action])
            state = a @ state + b @ action + shake
            cost += np.square(state[: places(a)]).sum() + MOVE_PENALTY * (action - before)[0] ** 2
        return rows, cost

    def lqr(seen, step, last):
        return last - gain @ np.append(seen, last)

    def shakes(steps):
        return rng.normal(0, 0.02 * size, (steps, len(a)))

    dither = rng.uniform(-0.02, 0.02, 400)
    rows, _ = run(lambda x, t, u: lqr(x, t, u) + dither[t], np.zeros(len(a)), shakes(400))
    objective = Tracking(range(places(a)), targets=[0.0] * places(a))
    declared = {"objective": objective, "move_penalty": MOVE_PENALTY}
    policy = from_table(rows, len(a), [-1], [1], depth=depth, **declared)
    starts = [(rng.normal(0, size, len(a)), shakes(60)) for _ in range(3)]
    fitted = np.linalg.lstsq(rows[:-1], np.array(rows)[1:, :-1])[0].T
    peer = regulator(fitted[:, :-1], fitted[:, -1:])
    ways = (
        lambda x, t, u: policy.act(x, t, applied=u),
        lambda x, t, u: u - peer @ np.append(x, u),
        lqr,
    )
    ratios = []
    for tests in starts, [(np.zeros(len(a)), shakes(200))]:
        *learned, best = (sum(run(act, *test)[1] for test in tests) for act in ways)
        ratios.append(np.divide(learned, best))
    return np.transpose(ratios)


def unstable(seeds):
    """The worst seed's costs over the LQR's, from a log of that LQR with a dither.

    A cell has the cost from starts off the target, and that under noise. The last column is the LQR
    of a least-squares fit to the same log, which is told the plant's order.
    """
    depths = 3, None, 100
    row("plant", "pole", *(f"depth {depth or 'unset'}" for depth in depths), "fitted LQR")
    for name in UNSTABLE:
        for pole in 1.05, 1.15, 1.4, 2.0:
            costs = [np.max(over(seeds, over_lqr, name, pole, depth), 0) for depth in depths]
            cells = [*(ours for ours, _ in costs), costs[0][1]]
            row(name, pole, *(f"{start:.2f}; {noise:.2f}" for start, noise in cells))


class Extraction(Process):
    """pcgym's five stages of extraction. Two flows set one concentration, within a step of 1 h."""

    SENSOR_NOISE = (0.001,) * 10
    ACTIONS = [5, 10], [500, 1000], [100, 300]
    START = 0.55, 0.3, 0.45, 0.25, 0.4, 0.2, 0.35, 0.15, 0.25, 0.1
    MOVE_PENALTY = 0.0
    TUNING = [100, 0], [1, 1e9]

    def __init__(self):
        import casadi
        from pcgym import model_classes

        super().__init__()
        state, flows = casadi.SX.sym("x", 10), casadi.SX.sym("u", 2)
        rates = model_classes.multistage_extraction(int_method="casadi")(state, flows)
        equations = {"x": state, "p": flows, "ode": casadi.vertcat(*rates)}
        self.integrator = casadi.integrator("step", "cvodes", equations, 0, 1)

    def schedule(self):
        return [self.levels(0.2, 0.45), np.zeros(PERIOD)]

    def advance(self, state, action, inputs):
        return self.integrator(x0=state, p=action)["xf"].full().ravel()

    def sense(self, state):
        return np.roll(state, 2)

    def controller(self):
        return PI(self.action_space, lambda x: x[-1:] - x[0], self.rest, *np.array(self.TUNING))


def with_spare_flow(seed):
    """After five episodes from nothing: the frozen policy's cost and the agent's, over the PI's."""
    plant = Extraction()
    agent = agent_for(plant, seed)
    for episode in range(5):
        play(plant, agent.act, 10 * seed + episode, agent=agent)
    frozen, of_pi = (
        score(plant, x, TEST_SEEDS)[0] for x in (agent.policy().act, plant.controller())
    )
    copies = {start: copy.deepcopy(agent) for start in TEST_SEEDS}
    own = np.mean([play(plant, one.act, start, agent=one)[0] for start, one in copies.items()])
    return frozen / of_pi, frozen / own


def spare(seeds):
    """It needs pcgym, which is in the `benchmarks` extra."""
    row("frozen policy over the PI", "over its agent")
    row(*map(spread, np.round(over(seeds, with_spare_flow), 4).T))


if __name__ == "__main__":
    arguments(__doc__, (unstable, spare), seeds=5)
