"""A frozen planner as the constants and the arrays that the C code names."""

from typing import Any, NamedTuple

import numpy as np

from kgp_rl.control.controller import Mpc
from kgp_rl.control.costs.declared import DeclaredCost
from kgp_rl.control.export.processes import Processes
from kgp_rl.control.model import Model
from kgp_rl.control.safety import constants as of_safety
from kgp_rl.control.solvers import constants as of_solvers
from kgp_rl.control.solvers.constants import LIMIT_PENALTY, STEP_SIZES
from kgp_rl.core.arrays import Array
from kgp_rl.core.task import Task
from kgp_rl.errors import InputError
from kgp_rl.model import constants as of_model
from kgp_rl.model.window import Window

GUARDING = "BUFFER FADING LONG_DEAD_TIME OUTAGE OUTLIER_STDS OWED PROBE STUCK TIGHTENING"
SOLVING = "CONVERGED SQP_ITERATIONS STEP_SIZES"
ESTIMATING = "HEAD_START LASTING NEW_DISTURBANCE OUTLIER_Z"
PIVOTS = 10
"""The quadratic program gives up after so many pivots for each constraint that can be active."""


class Tables(NamedTuple):
    values: dict[str, Any]
    processes: Processes


def tables_of(mpc: Mpc, task: Task, trusted: bool) -> Tables:
    """It raises an InputError, with what to declare instead, if the policy needs Python."""
    model = _exportable(mpc, task, trusted)
    plant = model.dynamics
    window = model.dynamics.window
    processes = Processes()
    processes.add(plant.regression, _layout(window), with_std=True)
    if model.logged_controller and model.logged_controller.rest:
        processes.add(
            model.logged_controller.rest, np.eye(window.observed + 1, window.observed), False
        )
    values = {name: getattr(of_safety, name) for name in GUARDING.split()}
    values |= {name: getattr(of_solvers, name) for name in SOLVING.split()}
    values |= {name: getattr(of_model, name) for name in ESTIMATING.split()}
    values["SMOOTHING"] = mpc.solver.smoothing_share
    for part in _signals, _sensing, _cost, _plan, _limits:
        values |= part(mpc, task)
    values |= _guard(mpc, task, trusted)
    most = values["MOVES"] + values["DEPTH"] * values["LIMITS"]
    values |= {"MOST_ACTIVE": most, "MOST_PIVOTS": PIVOTS * most}
    for name in "points", "signals":
        values[f"MOST_{name.upper()}"] = max(one[name] for one in processes.records)
    return Tables(values, processes)


def _exportable(mpc: Mpc, task: Task, trusted: bool) -> Model:
    model = mpc.model
    alone = trusted and model and model.trust and model.trust.share == 1
    obstacles = {
        "its objective is not declared. Give it as objective=Tracking(...)": not task.tracking,
        "its constraints are a function. Declare them as limits=": task.constraints,
        "its physics is a function. Leave that out": task.physics,
        "its actions are discrete. Use a Box, or export it as ONNX": task.actions.discrete,
        "it has no model yet. Give it a log, or play an episode": not model,
        "it holds each action for several steps. Leave out repeat=": model and model.repeat > 1,
        "it still leans on its baseline, a function. Play more episodes, until plan_share is 1": (
            task.baseline and not alone
        ),
    }
    for obstacle in filter(obstacles.get, obstacles):
        raise InputError(f"This policy cannot be written as C: {obstacle}.")
    assert model
    return model


def _layout(window: Window) -> Array:
    """From C's [observation and code of each lag, 1] to the model's input."""
    actions = window.decoding.shape[1]
    block = window.observed + window.decoding.shape[1]
    own = np.eye((window.history + 1) * block + 1)
    lags = np.split(own[:, :-1], window.history + 1, 1)
    seen = [lag[:, :-actions] for lag in lags]
    normalised = [lag[:, -actions:] for lag in lags]
    acted = [np.hstack([control, own[:, -1:]]) @ window.decoding for control in normalised]
    past = [np.hstack(pair) for pair in zip(seen[1:], acted[1:], strict=True)]
    return np.hstack([seen[0], *past, normalised[0]])


def _signals(mpc: Mpc, task: Task) -> dict[str, Any]:
    window = mpc.problem.plant.window
    normaliser = mpc.problem.normaliser
    actions = task.actions
    block = window.observed + actions.size
    rates = mpc.problem.rates
    return {
        "OBSERVED": window.observed,
        "SENSORS": window.sensors,
        "EXOGENOUS": window.disturbances,
        "OUTPUTS": window.encoding.size,
        "ANGLES": len(window.encoding.sines),
        "ACTIONS": actions.size,
        "HISTORY": window.history,
        "BLOCK": block,
        "INPUTS": (window.history + 1) * block,
        "ORDER": task.order or np.arange(window.observed),
        "OWNER": window.encoding.owners,
        "SINE": window.encoding.columns[0],
        "COSINE": window.encoding.columns[1],
        "LOWEST": actions.low,
        "HIGHEST": actions.high,
        "HALF": normaliser.decoding.diagonal(),
        "MIDDLE": normaliser.decoding[-1],
        "IDLE": normaliser.idle,
        "WHOLE": bool(normaliser.whole),
        "SINGLE": actions.space.dtype == np.float32,
        "RATED": rates is not None,
        "RATE": np.full(actions.size, np.inf) if rates is None else rates,
    }


def _sensing(mpc: Mpc, task: Task) -> dict[str, Any]:
    fault_detector = mpc.estimator.fault_detector
    plant = mpc.problem.plant
    pairs = {"LEAST GREATEST": fault_detector.range, "NEAR_LOW NEAR_HIGH": fault_detector.near}
    pairs["FAR_LOW FAR_HIGH"] = fault_detector.far
    return {name: pairs[key][i] for key in pairs for i, name in enumerate(key.split())} | {
        "JUMP": fault_detector.jump,
        "RESOLUTION": fault_detector.resolution,
        "RESTLESS": fault_detector.restless,
        "NOISE": plant.regression.noise_stds,
        "DRIFT": plant.regression.drift_stds**2,
        "UNITS": plant.units,
    }


def _cost(mpc: Mpc, task: Task) -> dict[str, Any]:
    tracking = task.tracking
    problem = mpc.problem
    assert tracking and isinstance(problem.cost, DeclaredCost)
    count = len(tracking.sensors)
    return {
        "TRACKED": count,
        "TRACKS": tracking.sensors,
        "SETPOINT": tracking.setpoints or [-1] * count,
        "TARGET": tracking.targets or [0.0] * count,
        "WEIGHT": tracking.weights,
        "ABSOLUTE": not problem.cost.exact,
        "TIP": problem.cost.tips[:count],
        "MOVE_PENALTY": float(task.move_penalty),
        "DISCOUNT": problem.discount ** np.arange(float(problem.depth)),
        "UNIT": float(problem.unit),
        "PENALTY": LIMIT_PENALTY * problem.unit,
        "TRIALS": len(STEP_SIZES),
    }


def _plan(mpc: Mpc, task: Task) -> dict[str, Any]:
    """REACH has, for each step, the number of moves that can have affected it."""
    problem = mpc.problem
    knots = mpc.solver.knots
    size = task.actions.size
    places = np.interp(range(problem.depth), knots, range(len(knots)))
    bounds = problem.scales.bounds[:, problem.plant.window.predicted]
    states = problem.encoding.size
    return {
        "DEPTH": problem.depth,
        "KNOTS": len(knots),
        "MOVES": len(knots) * size,
        "KNOT_STEP": knots,
        "SPAN": np.diff(knots, prepend=-1),
        "KNOT": places.astype(int),
        "RAMP": places % 1,
        "REACH": np.r_[0, np.ceil(places).astype(int) + 1] * size,
        "CODE_LOW": problem.control_range[0],
        "CODE_HIGH": problem.control_range[1],
        "PATH_LOW": bounds[0],
        "PATH_HIGH": bounds[1],
        "BEST_CODE": problem.scales.samples[0, states:-states],
    }


def _limits(mpc: Mpc, task: Task) -> dict[str, Any]:
    """Declared limits, and those at which episodes have ended, are each linear in one sensor."""
    limits = mpc.problem.limits
    window = mpc.problem.plant.window
    if not limits:
        nothing = dict.fromkeys(("LIMIT_SLOPE", "LIMIT_LEVEL", "GROWTH"), (0.0,))
        return nothing | {"LIMITS": 0, "DECLARED": 0, "REACTION": 0, "LIMITED": [0], "FELT": [0]}
    far = 2.0**20
    levels, *moved = limits.of_observations(far * np.eye(window.sensors + 1, window.width, -1))
    slopes = (moved - levels) / far
    return {
        "LIMITS": len(levels),
        "DECLARED": sum(x is not None for pair in task.limits.values() for x in pair),
        "LIMITED": np.abs(slopes).argmax(0),
        "LIMIT_SLOPE": slopes.sum(0),
        "LIMIT_LEVEL": levels,
        "GROWTH": limits.growth,
        "REACTION": min(limits.reaction, mpc.problem.depth),
        "FELT": mpc.solver.felt_from,
    }


def _guard(mpc: Mpc, task: Task, trusted: bool) -> dict[str, Any]:
    assert mpc.model
    trust = mpc.model.trust
    logged_controller = None if task.baseline else mpc.model.logged_controller
    guard = mpc.guard
    logged = {
        f"LOG_{name.upper()}": getattr(logged_controller, name).T
        if logged_controller
        else np.ones(1)
        for name in ("centre", "scale", "gains", "decays", "starts")
    }
    return logged | {
        "FOLLOWS_LOG": bool(logged_controller),
        "LOG_HAS_GP": bool(logged_controller and logged_controller.rest),
        "HAS_BASELINE": bool(task.baseline),
        "GUARDED": bool(guard or mpc.problem.limits),
        "PLANS": not logged_controller or bool(trusted and guard and guard.enough),
        "SHARE": float(trust.share) if trust else 1.0,
        "SOUND": not trust or trust.quality == 1,
        "KNOWN": guard.known if guard else np.full(len(mpc.problem.plant.units), np.inf),
    }
