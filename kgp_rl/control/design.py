"""The one place that decides which controller a task gets.

`choose_design` makes the `Design` from the task, the options and a `Summary` of the data. The rest
of `control/` reads it. An option that is set wins. A declaration adds a constraint or a cost, and
one that cannot bind changes no choice here.
"""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from kgp_rl.control import constants
from kgp_rl.control.config import MpcConfig
from kgp_rl.control.reach import Reach
from kgp_rl.control.reason import Reason
from kgp_rl.control.solvers.registry import is_local
from kgp_rl.control.summary import Accuracy, RewardShape, Summary
from kgp_rl.core.design import BY_NAME, Design
from kgp_rl.core.task import Task
from kgp_rl.errors import InputError
from kgp_rl.value.whole_box import MAX_STATES

MIN_DEPTH = 15
"""Decisions in a plan. A shorter one does not find a swing-up."""
MIN_DECISIONS = 50
"""Repeating actions must leave an episode so many decisions, or the control gets too coarse."""
VALUE_STEPS = 50
"""The fewest steps for a learned terminal value. A model of fewer is wrong that far ahead."""
POOR_ERROR = 0.5
"""A model predicts badly if its residuals are over this share of the spread of the states."""
SPARSE_NOISE = 0.07
"""Plans follow the model's mean. So they hit a narrow goal only if the median residual is under
this share of the usual change."""


class Choice(NamedTuple):
    value: Any
    reason: str


def choose_design(
    task: Task, options: MpcConfig, summary: Summary, current: Design | None = None
) -> Design:
    """`current` is the design in use, whose timing stays within an episode.

    A fit calls this twice: before it fits anything, and again with `summary.rewards` filled in.
    Only `sparse`, `solver` and `terminal_value` depend on those.
    """
    process = _process(task, summary)
    fallback = _fallback(task, summary)
    repeat = _given(options, "repeat") or _repeat(
        task, options, summary, current, process=process, fallback=fallback.value
    )
    sparse = _sparse(task, summary)
    solver = _solver(task, options, summary, process, repeat.value)
    # The plant is fitted before the rewards are, so its fit goes by the expected solver.
    unfitted = replace(summary, rewards=RewardShape())
    expected = _solver(task, options, unfitted, process, repeat.value).value
    if current and current.solver and not is_local(current.solver):
        expected = current.solver
    choices = {
        "learner": Choice("gp_mpc", BY_NAME),
        "solver": solver,
        "history": _history(task, options),
        "repeat": repeat,
        "depth": _depth(task, options, summary, current, expected, repeat.value),
        "terminal_value": _terminal_value(
            options, summary, solver=solver.value, sparse=sparse.value, fallback=fallback.value
        ),
        "sparse": sparse,
        "goal_hill": _goal_hill(task, options, summary),
        "fallback": fallback,
        "limits_bind": _limits_bind(task, summary),
        "guarded": _guarded(task, options, summary),
        "end_stops": _end_stops(task, options, expected),
        "extrapolates": _extrapolates(process),
        "history_in_episodes": _history_in_episodes(task, process),
    }
    values = {name: choice.value for name, choice in choices.items()}
    return Design(**values, reasons={name: choice.reason for name, choice in choices.items()})


def first_design(task: Task, options: MpcConfig) -> Design:
    """The design before there are any data."""
    return choose_design(task, options, Summary(Reach(task).includes_a_limit()))


def learner_by_task(task: Task, summary: Summary, *, model: bool, grid: bool) -> Reason | None:
    """Why `auto` takes one of its learners whatever a model would show. None if it takes a model.

    `model` and `grid` say whether `gp_mpc` and KOVI-Proj can take the task.
    """
    if not model:
        return Reason.STATES
    if task.tracking:
        return Reason.TASK
    # Beside a baseline, that acts wherever KOVI-Proj would.
    if not task.baseline:
        if _process(task, summary) or task.endless or task.deadline:
            return Reason.TASK
        if not grid:
            return Reason.ACTIONS
    return Reason.TOO_FEW_STEPS if summary.steps < constants.FIRST_FIT else None


def learner_by_model(task: Task, summary: Summary, design: Design, accuracy: Accuracy) -> Reason:
    """Why `auto` takes one of its learners, given the design and the accuracy of a fitted model."""
    if accuracy.error > POOR_ERROR and not task.baseline:  # beside one, the guard judges that
        return Reason.POOR_MODEL
    if not design.sparse:
        return Reason.SURVIVAL if summary.survival_pays else Reason.SLOPE
    can_hit_goal = summary.rewards.saturating or accuracy.noise < SPARSE_NOISE
    return Reason.VALUE if design.terminal_value == "learned" and can_hit_goal else Reason.SPARSE


def check_options(task: Task, options: MpcConfig) -> None:
    """Refuse a task, or options, for which there is no design."""
    if task.observations.categorical.any():
        raise InputError(
            "A model of the plant needs observations that are numbers. Use agent=auto, "
            "without a baseline or constraints."
        )
    if task.observations.size > MAX_STATES and not has_declarations(task):
        raise InputError(
            f"gp_mpc takes at most {MAX_STATES} numbers in an observation, not "
            f"{task.observations.size}. Leave some out, or use agent=kovi_proj."
        )
    repeats = options.repeat not in (None, 1)
    obstacles_to_repeating = {
        "A baseline acts at every step": task.baseline,
        "Exogenous columns are read at every step": task.exogenous,
        "With physics, a history needs single steps": task.physics and task.history,
        "A local solver plans every step": is_local(options.solver),
    }
    for obstacle, present in obstacles_to_repeating.items():
        if repeats and present:
            raise InputError(f"{obstacle}. Leave out agent.repeat.")
    if options.end_stops and (task.exogenous or options.history):
        raise InputError("end_stops need a state without history or exogenous columns.")
    if is_local(options.solver) and (options.terminal_value or options.end_stops):
        raise InputError(
            f"{options.solver} has no terminal_value or end_stops. Use agent.solver=ilqr."
        )


def why_no_bonus(task: Task, options: MpcConfig) -> str | None:
    """Why plans would have no exploration bonus whatever the data, or None if they may have one."""
    if task.baseline:
        return "plans beside a baseline have no bonus"
    if options.exploration == "sample":
        return "a sampled model takes the place of the bonus"
    if (options.solver or task.tracking) and is_local(first_design(task, options).solver):
        return "a local solver such as SQP has no bonus"
    return None


def has_declarations(task: Task) -> bool:
    """Whether the user has declared something that only a model of the plant can use."""
    return bool(task.tracking or task.exogenous or task.limited or task.rates or task.angles)


def _given(options: MpcConfig, name: str) -> Choice | None:
    value = getattr(options, name)
    return None if value is None else Choice(value, f"It is set by agent.{name}.")


def _process(task: Task, summary: Summary) -> str | None:
    """What poses the task as the control of a process, in words. None if nothing does."""
    if task.tracking:
        return "a Tracking"
    if task.exogenous:
        return "exogenous columns"
    if summary.limits_in_reach:
        return "limits within reach"
    if task.rates and (np.array(task.rates) < task.actions.high - task.actions.low).any():
        return "rates that can bind"
    return None


def _limits_bind(task: Task, summary: Summary) -> Choice:
    if summary.limits_in_reach:
        return Choice(True, "The plant may reach a limit, by its space and the data so far.")
    if task.limited:
        return Choice(False, "Plans keep the limits, but those are far beyond the plant's reach.")
    return Choice(False, "There are no limits.")


def _fallback(task: Task, summary: Summary) -> Choice:
    if task.baseline:
        return Choice("baseline", "A baseline is given.")
    if summary.has_logged_controller:
        return Choice("logged controller", "A controller explains the actions in the log.")
    return Choice(None, "There is no baseline, and no log of a controller to follow.")


def _guarded(task: Task, options: MpcConfig, summary: Summary) -> Choice:
    if task.baseline:
        return Choice(True, "Plans may leave the baseline only as far as the model is validated.")
    if summary.limits_in_reach:
        return Choice(True, "A model that is not yet validated could break a limit.")
    if summary.has_log and options.follow_log:
        return Choice(True, "A log may not show what the actions do.")
    return Choice(False, "There is no baseline, no limit within reach and no log to stay near.")


def _history(task: Task, options: MpcConfig) -> Choice:
    if options.history is not None:
        return Choice(task.history, "It is set by agent.history.")
    if task.history == 1 and task.move_penalty:
        return Choice(1, "The penalty on moves needs the last action.")
    if task.history > constants.LONGEST_HISTORY:
        return Choice(task.history, "It carries an input through a long dead time.")
    if task.history:
        return Choice(task.history, "The plant's lags call for so many past steps.")
    return Choice(0, "The data so far show no need for past steps.")


def _history_in_episodes(task: Task, process: str | None) -> Choice:
    if process or task.baseline:
        return Choice(True, f"With {process or 'a baseline'}, a dead time must be found early.")
    return Choice(False, "Choosing it between episodes costs less.")


def _repeat(
    task: Task,
    options: MpcConfig,
    summary: Summary,
    current: Design | None,
    *,
    process: str | None,
    fallback: str | None,
) -> Choice:
    """Repeating an action lets a plan span more time, but must not outlast the fastest state."""
    if is_local(options.solver):
        return Choice(1, "A local solver plans every step.")
    if process:
        return Choice(1, f"With {process}, each step needs a decision.")
    if fallback:
        return Choice(1, f"The {fallback} acts at every step.")
    if task.history:
        return Choice(1, "A history moves on step by step.")
    if current and summary.episode_length is None:
        return Choice(current.repeat, current.reasons["repeat"])
    reason = "It is the longest that the fastest state and the length of an episode allow."
    longest = min(
        _half_period(task, summary) / MIN_DEPTH,
        summary.time_constants.fastest,
        task.horizon / MIN_DECISIONS,
        (summary.episode_length or 0) / MIN_DEPTH,
    )
    # A new repeat costs a new fit, on data that were not played with it, so it must differ enough.
    if current and current.repeat / 1.5 < longest < 2 * current.repeat:
        return Choice(current.repeat, reason)
    return Choice(max(int(longest), 1), reason)


def _depth(
    task: Task,
    options: MpcConfig,
    summary: Summary,
    current: Design | None,
    solver: str,
    repeat: int,
) -> Choice:
    if given := _given(options, "depth"):
        depth, reason = given
    elif is_local(solver):
        depth = constants.MAX_DEPTH + summary.delay
        reason = "A local solver sees nothing beyond its plan, so that is as long as is affordable."
        if summary.delay:
            reason = f"A plan must outlast a dead time of about {summary.delay} steps."
    elif current and current.repeat == repeat and summary.episode_length is None:
        return Choice(current.depth, current.reasons["depth"])
    else:
        depth = int(np.clip(_half_period(task, summary) / repeat, MIN_DEPTH, constants.MAX_DEPTH))
        reason = (
            f"A plan spans half a period of the median state, in {MIN_DEPTH} to "
            f"{constants.MAX_DEPTH} decisions."
        )
    decisions = task.decisions(repeat)
    if depth > decisions:
        return Choice(decisions, "A plan spans the whole episode.")
    return Choice(depth, reason)


def _half_period(task: Task, summary: Summary) -> float:
    """Raw steps. For a sine wave, half a period is pi times its time constant."""
    return min(math.pi * summary.time_constants.median, task.horizon)


def _sparse(task: Task, summary: Summary) -> Choice:
    rewards = summary.rewards
    if not rewards.flat_in_states:
        return Choice(False, "Nothing so far says that the rewards lack a slope.")
    if summary.survival_pays:
        return Choice(False, "The rewards are flat, but the task is to keep earning them.")
    has_duty = rewards.idling_breaks_limits or task.exogenous or _fallback(task, summary).value
    if has_duty and not rewards.plateau and _process(task, summary):
        return Choice(False, "Only the actions cost, so the task is to run the process cheaply.")
    return Choice(True, "The rewards show no way to a better state.")


def _goal_hill(task: Task, options: MpcConfig, summary: Summary) -> Choice:
    if task.objective:
        return Choice(False, "The objective is given, so no reward is learned.")
    if given := _given(options, "goal_hill"):
        return given
    if summary.has_terminations:
        return Choice(False, "A hill pays outside its goal too, so it would favour survival.")
    return Choice(True, "If the rewards pay only within a goal, a smooth hill leads plans there.")


def _solver(
    task: Task,
    options: MpcConfig,
    summary: Summary,
    process: str | None,
    repeat: int,
) -> Choice:
    """SQP is a local method that takes a long history cheaply. iLQR searches."""
    if given := _given(options, "solver"):
        return given
    if task.actions.discrete:
        return Choice("ilqr", "The actions are discrete.")
    if repeat > 1:
        return Choice("ilqr", "Each action is repeated for several steps.")
    if options.terminal_value or options.end_stops:
        return Choice("ilqr", "Only iLQR has a terminal value and end stops.")
    if task.tracking:
        return Choice("sqp", "A Tracking is convex, so a local solver will do.")
    if summary.delay:
        return Choice("sqp", "Only a local solver can afford the history of a long dead time.")
    needs_for_a_search = {
        "An angle may have to swing either way round.": summary.has_angles,
        "Episodes can terminate, and plans must weigh that chance.": summary.has_terminations,
        "The rewards fade to 0 far from the goal.": summary.rewards.saturating,
        "Sparse rewards must be searched for.": _sparse(task, summary).value,
    }
    for reason, present in needs_for_a_search.items():
        if present:
            return Choice("ilqr", reason)
    if process:
        return Choice("sqp", f"With {process} and nothing to search for, a local solver will do.")
    return Choice("ilqr", "The problem may have several optima, so plans are searched for.")


def _terminal_value(
    options: MpcConfig, summary: Summary, *, solver: str, sparse: bool, fallback: str | None
) -> Choice:
    if is_local(solver):
        return Choice(None, "A local solver counts nothing beyond its plan.")
    if summary.steps < VALUE_STEPS or summary.only_terminations:
        return Choice("extrapolated", "There are too few steps to learn a value.")
    if given := _given(options, "terminal_value"):
        return given
    if fallback:
        return Choice("extrapolated", f"Plans stay near the {fallback}, and seek no distant goal.")
    if sparse and options.exploration == "sample":
        return Choice("extrapolated", "A sampled model has no bonus to search for rewards with.")
    if sparse:
        return Choice("learned", "The rewards are sparse.")
    if summary.short_plans:
        return Choice("learned", "Most plans of an episode have ended short of the best reward.")
    return Choice("extrapolated", "Plans reach the best reward by themselves.")


def _end_stops(task: Task, options: MpcConfig, solver: str) -> Choice:
    if task.history or task.exogenous:
        return Choice(False, "They are found only in a state without history or exogenous columns.")
    if given := _given(options, "end_stops"):
        return given
    if is_local(solver):
        return Choice(False, "The fit was made for a local solver, which cannot avoid a stop.")
    return Choice(True, "If the plant has end stops, contacts with them are left out of the fit.")


def _extrapolates(process: str | None) -> Choice:
    if process:
        return Choice(True, "A set-point or a limit may lie far beyond the data.")
    return Choice(False, "A prediction far beyond the data has diverged, and is cut off.")
