"""A frozen planner as the constants and the arrays that the C in `c/` names.

A *control* is a normalised action. An *output* is what one GP predicts: a sensor, or an angle whose
sine and cosine are two sensors. *Columns* are the sensors, and then the exogenous signals.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import block_diag

from kgp_rl.control.controller import Mpc
from kgp_rl.control.costs.declared import DeclaredCost
from kgp_rl.control.estimator import LONGEST_OUTAGE
from kgp_rl.control.export.processes import Processes
from kgp_rl.control.model import Model
from kgp_rl.control.safety import constants as safety_constants
from kgp_rl.control.safety import monitor
from kgp_rl.control.safety.logged_controller import LoggedController
from kgp_rl.control.solvers import constants as solver_constants
from kgp_rl.core.arrays import Array
from kgp_rl.core.task import Task
from kgp_rl.errors import InputError
from kgp_rl.model import adaptation, response_trial
from kgp_rl.model import constants as model_constants
from kgp_rl.model.window import Window

PIVOTS = 10
"""The quadratic program gives up after this many pivots for each constraint that can be active,
which bounds the time of a step."""

Values = dict[str, Any]
"""By their names in C. A number becomes a macro, and an array a constant flat array."""


class Tables(NamedTuple):
    values: Values
    processes: Processes
    """The model's GP for each output, and then any of the logged controller, for each action."""


def tables_of(mpc: Mpc, task: Task, trusted: bool) -> Tables:
    """It raises an InputError, with what to declare instead, if the policy needs Python."""
    obstacle = _obstacle(mpc.model, task, trusted)
    if obstacle:
        raise InputError(f"This policy cannot be written as C: {obstacle}.")
    assert mpc.model
    logged = None if task.baseline else mpc.model.logged_controller
    window = mpc.model.dynamics.window
    processes = Processes()
    processes.add(mpc.model.dynamics.regression, _extended_layout(window), with_std=True)
    if logged and logged.residual_gp:
        identity = np.eye(window.observed + 1, window.observed)
        processes.add(logged.residual_gp, identity, with_std=False)

    values = _observations(window, task) | _actions(mpc, task) | _monitor(mpc) | _filter(mpc)
    values |= _adaptation(mpc) | _safe_state(mpc) | _instability(mpc)
    values |= _cost(mpc, task) | _plan(mpc) | _limits(mpc, task)
    values |= _logged_controller(logged) | _guard(mpc, task, logged, trusted)
    values["MOST_ACTIVE"] = values["MOVES"] + values["DEPTH"] * values["LIMITS"]
    values["MOST_PIVOTS"] = PIVOTS * values["MOST_ACTIVE"]
    values["MOST_POINTS"] = max(process.points for process in processes.records)
    values["MOST_SIGNALS"] = max(process.signals for process in processes.records)
    return Tables(values, processes)


def _obstacle(model: Model | None, task: Task, trusted: bool) -> str | None:
    """The first reason why the policy needs Python, with its remedy."""
    if not task.tracking:
        return "its objective is not declared. Give it as objective=Tracking(...)"
    if task.constraints:
        return "its constraints are a function. Declare them as limits="
    if task.physics:
        return "its physics is a function. Leave out physics="
    if task.actions.discrete:
        return "its actions are discrete. Use a Box, or export it as ONNX"
    if not model:
        return "it has no model yet. Give it a log, or play an episode"
    if model.repeat > 1:
        return "it repeats each action for several steps. Leave out repeat="
    if model.design.solver != "sqp":
        return "its solver is not SQP. Leave out solver=, terminal_value= and end_stops="
    if task.baseline and not (trusted and model.trust and model.trust.share == 1):
        return "it still needs its baseline, a function. Play more episodes, until plan_share is 1"
    return None


def _layout(window: Window) -> Array:
    """The matrix from C's [observation and control of each lag, 1] to the model's input.

    That input is the observation, each earlier observation with its action, and the control.
    """
    block = window.observed + window.decoding.shape[1]
    identity = np.eye((window.history + 1) * block + 1)
    one = identity[:, -1:]
    latest, *earlier = np.split(identity[:, :-1], window.history + 1, 1)
    parts = [latest[:, : window.observed]]
    for lag in earlier:
        observation, control = np.split(lag, [window.observed], 1)
        parts += [observation, np.hstack([control, one]) @ window.decoding]
    return np.hstack([*parts, latest[:, window.observed :]])


def _extended_layout(window: Window) -> Array:
    """`_layout` for the GP, which reads what stands for the dials after the model's input."""
    layout = _layout(window)
    count = _dial_features(window)
    return np.vstack([block_diag(layout[:-1], np.eye(count)), np.pad(layout[-1], (0, count))])


def _dial_features(window: Window) -> int:
    return (2 + window.memory) * len(window.encoding.dials)


def _observations(window: Window, task: Task) -> Values:
    block = window.observed + task.actions.size
    return {
        "OBSERVED": window.observed,
        "SENSORS": window.sensors,
        "EXOGENOUS": window.disturbances,
        "OUTPUTS": window.encoding.size,
        "ANGLES": len(window.encoding.sines),  # they are the last outputs
        "DIALS": len(window.encoding.dials),  # the last angles, which are read as one number
        "TURN": np.r_[np.zeros(len(window.encoding.plain)), window.encoding.turns],  # by output
        "ORIGIN": np.r_[window.encoding.origins, 0.0],  # where each dial wraps, if it does
        "MEMORY": window.memory,  # the past changes of a dial that the GP reads
        "FEATURES": (window.history + 1) * block + _dial_features(window),  # the GP's inputs
        "HISTORY": window.history,
        "BLOCK": block,  # the numbers of one step: its observation and its control
        "INPUTS": (window.history + 1) * block,
        "USER_COLUMN": task.order or np.arange(window.observed),  # where the user has each column
        "OUTPUT_OF": window.encoding.owners,  # for each sensor
        "SINE": window.encoding.columns[0],  # for each output. Unless it is an angle,
        "COSINE": window.encoding.columns[1],  # both of these are its one sensor.
    }


def _actions(mpc: Mpc, task: Task) -> Values:
    normaliser = mpc.problem.normaliser
    actions = task.actions
    rates = mpc.problem.rates
    return {
        "ACTIONS": actions.size,
        "ACTION_LOW": actions.low,
        "ACTION_HIGH": actions.high,
        "ACTION_MIDDLE": normaliser.decoding[-1],
        "HALF_RANGE": normaliser.decoding.diagonal(),
        "IDLE_CONTROL": normaliser.idle,
        "IS_INTEGER": bool(normaliser.whole),
        "IS_FLOAT32": actions.space.dtype == np.float32,
        "HAS_RATES": rates is not None,
        "RATE": np.full(actions.size, np.inf) if rates is None else rates,  # of the controls
    }


def _monitor(mpc: Mpc) -> Values:
    own = mpc.estimator.monitor
    return {
        "USUAL_LOW": own.usual_range[0],
        "USUAL_HIGH": own.usual_range[1],
        "PLAUSIBLE_LOW": own.plausible_range[0],
        "PLAUSIBLE_HIGH": own.plausible_range[1],
        "LARGE_INNOVATION": own.large_innovation,
        "RESOLUTION": own.resolution,
        "ABRUPT_CHANGE": own.abrupt_change,
        "RESTING": own.resting,
        "RESTING_VALUES": len(own.resting),
        "STUCK_REPEATS": monitor.STUCK_REPEATS,
        "KNOWN_STD": monitor.known_stds(mpc.problem.plant),
        "MISFITS": monitor.MISFITS,
        "FORGIVEN": monitor.FORGIVEN,
    }


def _adaptation(mpc: Mpc) -> Values:
    adapter = mpc.estimator.filter.adapter
    assert adapter
    return {
        "SHIFTS": adapter.shifts,
        "LAGS": adapter.lags,
        "PIVOT": adapter.pivot,
        "WEIGHT_DRIFT": adapter.drift,
        "NOTABLE": adaptation.NOTABLE,
        "SURPRISE": response_trial.SURPRISE,
        "LOAD_JUMP": response_trial.LOAD_JUMP,
        "EVIDENCE": response_trial.EVIDENCE,
        "PATIENCE": response_trial.PATIENCE,
    }


def _safe_state(mpc: Mpc) -> Values:
    assert mpc.safe_state
    return {
        "HOME": [0.0] if mpc.safe_state.home is None else mpc.safe_state.home,
        "SPREAD": mpc.safe_state.spread,
        "LIMIT_WEIGHT": mpc.safe_state.limit_weight,
        "AIM_WEIGHT": mpc.safe_state.aim_weights,
        "DAMPING": mpc.safe_state.damping,
    }


def _instability(mpc: Mpc) -> Values:
    """The stabilising gain, and the cost beyond a plan. That reads the plan's last two states."""
    problem = mpc.problem
    window = problem.plant.window
    tail = mpc.solver.penalties.tail
    if not problem.instability:
        unused = "GAIN", "TAIL_BEFORE", "TAIL_AFTER", "TAIL_OFFSET", "TAIL_HOME", "TAIL_FOLLOWS"
        sizes = {"IS_UNSTABLE": False, "FEEDBACK_ROWS": 1, "TAIL_ROWS": 0}
        return sizes | {name: [0.0] for name in unused}
    size = problem.encoding.size
    before = _on_step(window, tail.matrix[:, :-size])
    after = _on_step(window, tail.matrix[:, -size:])
    return {
        "IS_UNSTABLE": True,
        "FEEDBACK_ROWS": problem.depth * window.controls,
        "GAIN": _on_step(window, problem.instability.gain)[:, :-1],
        "TAIL_ROWS": len(tail.offsets),
        "TAIL_BEFORE": before[:, :-1],
        "TAIL_AFTER": after[:, :-1],
        "TAIL_OFFSET": tail.offsets + before[:, -1] + after[:, -1],
        "TAIL_HOME": tail.home[window.predicted],
        "TAIL_FOLLOWS": _on_step(window, tail.follows[window.predicted])[:, :-1],
    }


def _on_step(window: Window, rows: Array) -> Array:
    """From `rows` that act on a state, and maybe its control, to C's [outputs, input, 1]."""
    others = np.delete(rows, window.predicted, 1)
    on_inputs = np.zeros((len(rows), window.width + window.controls))
    on_inputs[:, window.sensors : window.sensors + others.shape[1]] = others
    return np.hstack([rows[:, window.predicted], on_inputs @ _layout(window).T])


def _filter(mpc: Mpc) -> Values:
    plant = mpc.problem.plant
    return {
        "NOISE_STD": plant.regression.noise_stds,
        "DRIFT_VARIANCE": plant.regression.drift_stds**2,
        "USUAL_CHANGE": plant.units,  # infinite for an output that has never moved
        "LONGEST_OUTAGE": LONGEST_OUTAGE,
        "INITIAL_WALK_STEPS": model_constants.INITIAL_WALK_STEPS,
        "BIAS_THRESHOLD": model_constants.BIAS_THRESHOLD,
        "NEW_DISTURBANCE": model_constants.NEW_DISTURBANCE,
        "OUTLIER_Z": model_constants.OUTLIER_Z,
    }


def _cost(mpc: Mpc, task: Task) -> Values:
    tracking = task.tracking
    problem = mpc.problem
    assert tracking and isinstance(problem.cost, DeclaredCost)
    count = len(tracking.sensors)
    return {
        "TRACKED": count,
        "TRACKED_SENSOR": tracking.sensors,
        "SETPOINT": tracking.setpoints or [-1] * count,  # its column, or -1 for a constant TARGET
        "TARGET": tracking.targets or [0.0] * count,
        "WEIGHT": tracking.weights,
        "PRICE": tracking.prices or np.zeros(task.actions.size),
        "BALANCE": problem.cost.balance,  # on each tracked sensor's cost, and then on each action's
        "IS_ABSOLUTE": not problem.cost.exact,
        "TIP": problem.cost.tips[:count],  # within this, an absolute error is taken as a parabola
        "PRICES_MOVES": problem.cost.prices_moves,
        "MOVE_PENALTY": problem.cost.weights[count:] if task.move_penalty else [0.0],
        "DISCOUNT": problem.discount ** np.arange(float(problem.depth)),
        "COST_UNIT": float(problem.unit),
        "LIMIT_PENALTY": solver_constants.LIMIT_PENALTY * problem.unit,
    }


def _plan(mpc: Mpc) -> Values:
    """The *moves* are the controls at the plan's knots, between which the controls ramp."""
    problem = mpc.problem
    knots = mpc.solver.knots
    penalties = mpc.solver.penalties
    size = problem.normaliser.size
    in_knots = np.interp(range(problem.depth), knots, range(len(knots)))
    bounds = problem.scales.bounds[:, problem.plant.window.predicted]
    states = problem.encoding.size
    return {
        "DEPTH": problem.depth,
        "KNOTS": len(knots),
        "MOVES": len(knots) * size,
        "KNOT_STEP": knots,
        "KNOT_SPACING": np.diff(knots, prepend=-1),  # the steps since the knot before
        "LAST_KNOT": in_knots.astype(int),  # for each step
        "RAMP": in_knots % 1,  # how far each step is on the way to the next knot
        "MOVES_BEFORE": np.r_[0, np.ceil(in_knots).astype(int) + 1] * size,  # that affect each step
        "CONTROL_LOW": problem.control_range[0],
        "CONTROL_HIGH": problem.control_range[1],
        "PATH_LOW": bounds[0],
        "PATH_HIGH": bounds[1],
        "BEST_CONTROL": problem.scales.samples[0, states:-states],  # at the best step of the data
        "SMOOTHING": penalties.smoothing_share,
        "LATE_KNOTS": min(len(knots), solver_constants.MOST_MOVES),  # whose curvatures count
        "SHARING": penalties.sharing,  # (actions, actions): whose curvature each action takes
        "HAS_SPARE": bool(penalties.pulls.any()),
        "PULL": penalties.pulls,
        "CONVERGED": solver_constants.CONVERGED,
        "SMALL_MOVE": safety_constants.SMALL_MOVE,
        "SQP_ITERATIONS": solver_constants.SQP_ITERATIONS,
        "STEP_SIZES": solver_constants.STEP_SIZES,
        "STEP_SIZE_COUNT": len(solver_constants.STEP_SIZES),
    }


def _limits(mpc: Mpc, task: Task) -> Values:
    """Each margin is linear in one sensor. Declared limits precede those of terminations."""
    limits = mpc.problem.limits
    window = mpc.problem.plant.window
    backoff = {"BUFFER": safety_constants.BUFFER, "TIGHTENING": safety_constants.TIGHTENING}
    if not limits:  # C has no empty arrays
        return backoff | {
            "LIMITS": 0,
            "DECLARED_LIMITS": 0,
            "LIMITED_SENSOR": [0],
            "LIMIT_SLOPE": [0.0],
            "LIMIT": [0.0],
            "GROWTH": [0.0],
            "REACTION": 0,
            "FELT_FROM": [0],
        }
    # The margins at 0, and with each sensor so far from it that the slopes are precise.
    far = 2.0**20
    margins = limits.of_observations(far * np.eye(window.sensors + 1, window.width, -1))
    slopes = (margins[1:] - margins[0]) / far
    declared = [x for pair in task.limits.values() for x in pair if x is not None]
    return backoff | {
        "LIMITS": margins.shape[1],
        "DECLARED_LIMITS": len(declared),
        "LIMITED_SENSOR": np.abs(slopes).argmax(0),
        "LIMIT_SLOPE": slopes.sum(0),
        "LIMIT": np.r_[declared, (-margins[0] / slopes.sum(0))[len(declared) :]],
        "GROWTH": limits.growth,
        "REACTION": min(limits.reaction, mpc.problem.depth),
        "FELT_FROM": mpc.solver.felt_from,  # (outputs, moves): the step after the dead time
    }


def _logged_controller(logged: LoggedController | None) -> Values:
    """Its matrices have a row for each action."""
    unused = [1.0]
    return {
        "FOLLOWS_LOG": bool(logged),
        "LOG_HAS_GP": bool(logged and logged.residual_gp),
        "LOG_CENTRE": logged.centre if logged else unused,
        "LOG_SCALE": logged.scale if logged else unused,
        "LOG_GAINS": logged.gains.T if logged else unused,
        "LOG_DECAYS": logged.decays if logged else unused,
        "LOG_INTEGRAL_START": logged.integral_start.T if logged else unused,
        "FADING": safety_constants.FADING,
        "PROBE": safety_constants.PROBE,
    }


def _guard(mpc: Mpc, task: Task, logged: LoggedController | None, trusted: bool) -> Values:
    assert mpc.model
    trust = mpc.model.trust
    guard = mpc.guard
    return {
        "HAS_BASELINE": bool(task.baseline),
        "IS_GUARDED": bool(guard),
        "MAY_PLAN": not logged or bool(trusted and guard and guard.enough),
        "PLAN_SHARE": float(trust.share) if trust else 1.0,
        "IS_ACCURATE": not trust or trust.quality == 1,  # though its data may still be too few
        "MAY_WIDEN": bool(guard and guard.may_widen),
        "REACH": mpc.problem.reach,
        "WIDEST_BAND": mpc.widest_bands,
        "LONG_DEAD_TIME": safety_constants.LONG_DEAD_TIME,
    }
