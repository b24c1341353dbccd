"""Unstable plants, loops side by side and spare actuators, in Python and in the C alike."""

import subprocess

import numpy as np
import pytest
from compiled import Compiled
from loops import Both, agent_from, furnace_agent
from scipy.linalg import expm, solve_discrete_are

from kgp_rl import Status, Tracking
from kgp_rl.model.couplings import loops


def both(agent, folder):
    policy = agent.policy()
    return Both(Compiled(policy, folder / "loop.c"), policy)


class Rod:
    """It is balanced upright. Its angle is read, as a sine and a cosine if it `turns`."""

    PRICE = 0.1

    def __init__(self, pole, turns=False):
        step = expm(np.log(pole) * np.array([[0, 1, 0], [1, 0, 1], [0, 0, 0]]))
        self.a, self.b = step[:2, :2], step[:2, 2:]
        self.turns = turns
        moved = step[:, 2:]
        value = solve_discrete_are(step, moved, np.diag([1.0, 0, 0]), self.PRICE)
        self.gain = np.linalg.solve(self.PRICE + moved.T @ value @ moved, moved.T @ value @ step)

    def lqr(self, seen, step, applied):
        state = [np.arctan2(*seen[:2]), seen[2]] if self.turns else seen
        return applied - self.gain @ np.append(state, applied)

    def run(self, act, steps, start=0.0, gain=1.0):
        rng, state, push, cost = np.random.default_rng(0), np.array([start, 0.0]), np.zeros(1), 0.0
        self.rows = []
        for step in range(steps):
            angle, rate = state + rng.normal(0, 1e-5, 2)
            seen = np.r_[np.sin(angle), np.cos(angle), rate] if self.turns else np.r_[angle, rate]
            before, push = push, act(seen, step, applied=push).clip(-1, 1)
            self.rows.append([*seen, *push])
            state = self.a @ state + gain * self.b @ push + rng.normal(0, 1e-4, 2)
            cost += state[0] ** 2 + self.PRICE * (push - before)[0] ** 2
        return cost

    def agent(self, **options):
        dither = np.random.default_rng(1).uniform(-0.1, 0.1, 300)
        self.run(lambda x, t, applied: self.lqr(x, t, applied) + dither[t], 300)
        declared = {"objective": Tracking([0], targets=[0.0]), "move_penalty": self.PRICE}
        return agent_from(self.rows, [-1], [1], **declared | options)


@pytest.mark.parametrize("depth", [2, None, 70])
@pytest.mark.parametrize("pole", [1.1, 1.5, 2.0])
def test_an_unstable_plant_does_as_well_as_under_an_lqr(pole, depth, tmp_path):
    rod = Rod(pole)
    actor = both(rod.agent(depth=depth), tmp_path)
    assert rod.run(actor.act, 40, start=0.05) < 1.1 * rod.run(rod.lqr, 40, start=0.05)
    assert actor.policy.design.depth == (depth or 30)


@pytest.mark.parametrize(
    "options",
    [
        {"rates": [0.06], "limits": {1: (-0.025, 0.025)}},
        {"objective": Tracking([0], targets=[0.0], norm="absolute"), "history": 3},
    ],
    ids=["rates and limits", "an absolute error"],
)
@pytest.mark.parametrize("turns", [False, True])
def test_around_the_feedback_the_constraints_hold_and_it_adapts(options, turns, tmp_path):
    rod = Rod(1.2, turns)
    if turns and "limits" in options:
        options = options | {"limits": {2: options["limits"][1]}}
    actor = both(rod.agent(**options), tmp_path)
    rod.run(actor.act, 80, start=0.05)
    *_, rates, pushes = np.transpose(rod.rows)
    assert abs(rod.rows[-1][0]) < 0.003
    if "rates" in options:
        assert np.abs(np.diff(pushes)).max() < 0.06 + 1e-9 and np.abs(rates).max() < 0.025
    rod.run(actor.act, 80, start=0.05, gain=1.5)
    assert abs(rod.rows[-1][0]) < 0.003 and actor.policy.controller._memory.belief.weights[0] > 1.2


def test_an_unstable_mode_that_the_objective_does_not_read_is_kept_at_rest(tmp_path):
    """The action moves a level, and also tips a rod whose angle costs nothing."""
    rng = np.random.default_rng(0)

    def run(act, steps):
        state, push, rows = np.zeros(2), np.zeros(1), []
        for step in range(steps):
            push = act(state, step, applied=push)
            rows.append([*state, *push])
            state = [0.8, 1.3] * state + 0.2 * push + rng.normal(0, 1e-3, 2)
        return np.array(rows)

    log = run(lambda x, *_, **__: rng.uniform(-0.2, 0.2, 1) - 3 * x[1], 300)
    agent = agent_from(log, [-1], [1], objective=Tracking([0], targets=[0.1]), follow_log=False)
    level, angle, _ = run(both(agent, tmp_path).act, 150)[-30:].T
    assert np.mean(level) == pytest.approx(0.1, abs=0.01) and np.abs(angle).max() < 0.1


@pytest.mark.parametrize("depth", [3, None])
def test_a_pole_that_falls_slowly_is_held_on_a_cart_that_must_first_go_the_wrong_way(
    depth, tmp_path
):
    """It takes far longer than a plan to bring both back."""
    rates = np.zeros((5, 5))
    rates[[0, 1, 2, 3, 3], [2, 3, 4, 1, 4]] = 1, 1, 1, 1, -1
    step = expm(0.05 * rates)
    value = solve_discrete_are(step, step[:, 4:], np.diag([1.0, 1, 0, 0, 0]), 0.1)
    gain = step[:, 4] @ value @ step / (0.1 + step[:, 4] @ value @ step[:, 4])

    def run(act, state, steps):
        rng, push, rows = np.random.default_rng(0), np.zeros(1), []
        for t in range(steps):
            push = act(state, t, applied=push)
            rows.append([*state, *push])
            state = step[:4] @ rows[-1] + rng.normal(0, 1e-5, 4)
        return np.array(rows)

    def lqr(state, t, applied):
        return applied - gain @ np.append(state, applied)

    dither = np.random.default_rng(1).uniform(-0.1, 0.1, 400)
    log = run(lambda x, t, applied: lqr(x, t, applied) + dither[t], np.zeros(4), 400)
    declared = {"objective": Tracking([0, 1], targets=[0, 0]), "move_penalty": 0.1}
    actor = both(agent_from(log, [-1], [1], depth=depth, **declared), tmp_path)
    ours, its = (run(act, np.array([0.02, 0, 0, 0]), 250) for act in (actor.act, lqr))
    assert np.square(ours[:, :2]).sum() < 1.1 * np.square(its[:, :2]).sum()


def test_a_valve_that_has_no_slope_where_it_is_shut_opens_again(tmp_path):
    rng = np.random.default_rng(0)

    def run(act, wanted):
        flow, valve, rows = 0.0, np.zeros(1), []
        for step, level in enumerate(wanted):
            seen = np.array([rng.normal(flow, 0.002), level])
            valve = act(seen, step, applied=valve)
            rows.append([*seen, *valve])
            flow = np.tanh(((valve[0] - 2) / 50) ** 2)
        return np.array(rows)

    log = run(lambda *_, **__: rng.uniform(0, 100, 1), np.full(200, 0.5))
    agent = agent_from(log, [0], [100], objective=Tracking([0], [1]))
    rows = run(both(agent, tmp_path).act, np.repeat([0.95, 0.3, 0.95, 0.2], 15))
    assert rows[:, 2].min() < 1e-6 and np.abs(rows[14::15, 0] - rows[14::15, 1]).max() < 0.02


def rooms(unit=1.0, fan=(), seed=0, coupling=0.0):
    """Two rooms with a heater each. The second is read in `unit`s, and must stay under 24."""
    rng, air, rows = np.random.default_rng(seed), np.full(2, 20.0), []
    for heat in rng.uniform(0, 100, (30, 2)).repeat(10, 0):
        rows.append([*[1, unit] * rng.normal(air, 0.05), *heat, *fan])
        air = 0.8 * air + 0.2 * (10 + 0.2 * heat + coupling * heat[::-1])
    declared = {"objective": Tracking([0, 1], targets=[21, 22 * unit])}
    return agent_from(
        rows, [0, 0, *fan], [100, 100, *fan], limits={1: (None, 24 * unit)}, **declared
    )


def heating(actor, unit=1.0, fan=(), sun=0.0):
    """Each step's heat in both rooms."""
    rng, air, heats = np.random.default_rng(5), np.full(2, 20.0), [[50.0, 50.0, *fan]]
    for step in range(60):
        heats.append(actor.act([1, unit] * rng.normal(air, 0.05), step, applied=heats[-1]))
        air = 0.8 * air + 0.2 * (10 + 0.2 * heats[-1][:2] + [0, sun])
    return np.array(heats)[:, :2]


@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_a_loop_does_not_depend_on_the_units_of_another(unit, tmp_path):
    usual = heating(rooms().policy())
    assert np.abs(heating(both(rooms(unit), tmp_path), unit) - usual).max() < 0.1


@pytest.mark.parametrize("seed", range(3))
def test_a_loop_does_not_depend_on_a_limit_that_it_cannot_affect(seed, tmp_path):
    actor = both(rooms(seed=seed), tmp_path)
    usual = heating(actor)
    sunny = heating(actor, sun=15)
    assert sunny[-1, 1] < 1e-6 and Status.LIMIT_NOT_KEPT in actor.status
    assert np.abs(sunny - usual)[:, 0].max() < 0.1


def test_a_weak_coupling_that_is_real_is_kept():
    plants = (rooms(coupling=x).policy().controller.model.dynamics for x in (0, 0.01))
    assert [len(set(loops(plant))) for plant in plants] == [2, 1]


def test_an_actuator_that_cannot_move_changes_nothing(tmp_path):
    pinned = heating(both(rooms(fan=[30.0]), tmp_path), fan=[30.0])
    assert np.abs(pinned - heating(rooms().policy())).mean() < 0.3


def test_spare_actuators_stay_where_the_model_has_data(tmp_path):
    """A blend follows the ratio of two flows, and is most sensitive where both are small."""
    rng = np.random.default_rng(0)

    def run(act, wanted):
        blend, flows, rows = 0.5, np.full(2, 50.0), []
        for step, level in enumerate(wanted):
            flows = act(np.array([rng.normal(blend, 0.002), level]), step, applied=flows)
            rows.append([rng.normal(blend, 0.002), level, *flows])
            blend += 0.6 * (flows[0] / flows.sum() - blend)
        return np.array(rows)

    log = run(lambda *_, **__: rng.uniform(25, 75, 2), np.full(200, 0.5))
    agent = agent_from(log, [1, 1], [100, 100], objective=Tracking([0], [1]))
    wanted = rng.uniform(0.35, 0.65, 40).repeat(10)
    rows = run(both(agent, tmp_path).act, wanted)
    assert np.abs(rows[:, 2:].sum(1) - 100).max() < 25
    assert np.abs(rows[9::10, 0] - wanted[9::10]).mean() < 0.004


@pytest.mark.parametrize("flag", ["-ffast-math", "-Ofast", "-ffinite-math-only"])
def test_the_c_refuses_a_build_that_would_not_see_a_nan(flag, tmp_path):
    furnace_agent().policy().export(tmp_path / "loop.c")
    command = ["cc", flag, "-fsyntax-only", "loop.c"]
    built = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert built.returncode and "remove the tests for NaN" in built.stderr
    subprocess.run([*command, "-fno-fast-math"], cwd=tmp_path, check=True)
