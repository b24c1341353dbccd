"""Saved agents, from each format to the next."""

import math

from kgp_rl.core.task import DECLARATIONS, FUNCTIONS
from kgp_rl.storage.migrations.tasks import columns_of, default_names, outline_of_task
from kgp_rl.storage.versions import Content, Steps


def _from_format_1(saved: Content) -> Content:
    """Format 1 has no state of the learner, so loading repeats its updates.

    It has no history and no log, and it names the repeated action by its place in the grid.
    """
    recipe = saved["recipe"] | {"history": None, "move_penalty": 0.0, "objective": None}
    action = None
    if saved["held"] is not None:
        grid = columns_of(recipe).actions.grid(recipe["action_grid"])
        action = grid[saved["held"]].tolist()
    return saved | {
        "recipe": recipe,
        "learner": None,
        "updates": saved["plans"],
        "held": action,
        "history": [0, 0, None],
        "logged": [0, True],
    }


def _from_format_2(saved: Content) -> Content:
    """Format 2 did not screen its data for outliers, nor store the sum of its objective.

    That sum shows whether the objective has changed. NaN equals no sum, so the agent plans anew.
    """
    recipe = saved["recipe"]
    columns = columns_of(recipe)
    no_bounds = [[-math.inf] * columns.width, [math.inf] * columns.width]
    screen = {"arrays": [[], [], columns.limits().tolist(), no_bounds], "due": 10}
    screen["on_trust"] = False
    saved = saved | {"screen": screen, "earned": math.nan if recipe["objective"] else 0.0}
    if _has_a_table(saved):
        # A table now has weights only for the cells that the data visit, so it is learned again.
        saved["learner"] = None
    return saved


def _has_a_table(saved: Content) -> bool:
    """In format 2, only a table's weights were a matrix: states by actions."""
    planner = _value_planner(saved)
    return planner is not None and planner["stages"][0]["solution"][0].ndim == 2


def _from_format_3(saved: Content) -> Content:
    """Format 3 did not note whether a known reward function had changed."""
    if planner := _value_planner(saved):
        planner["relabel"] = False
    return saved


def _from_format_5(saved: Content) -> Content:
    """Stuck sensors and a log's names came during format 5, so only its later files have them."""
    saved = {"source": [default_names(saved["recipe"]), None]} | saved
    saved["screen"].setdefault("stuck", [])
    return _model_based_from_format_5(saved)


def _model_based_from_format_5(saved: Content) -> Content:
    """The learner's state of `gp_mpc` and `auto`."""
    recipe = saved["recipe"]
    learner = saved["learner"]
    if recipe["agent"] not in ("gp_mpc", "auto") or not learner:
        return saved
    mpc = learner["mpc"] if recipe["agent"] == "auto" else learner
    if not mpc:
        return saved
    from kgp_rl.storage.migrations import planner

    objective = recipe["objective"]
    task = outline_of_task(
        recipe,
        history=saved["history"][0],
        functions=[name for name in FUNCTIONS if recipe.get(name)],
        tracking=objective if objective and "own" not in objective else None,
        declarations={key: recipe[key] for key in DECLARATIONS if key in recipe},
    )
    mpc["model"] = planner.upgraded_model(mpc["model"], task, guided=False)
    mpc["course"] = planner.upgraded_state(mpc["course"])
    # Up to format 4, plans that were too short got a "guide". The next fit learns them a value.
    mpc["short"] = bool(mpc.get("short") or learner.get("guide"))
    return saved


def _value_planner(saved: Content) -> Content | None:
    """The state of a built-in value learner's planner, if the agent has one."""
    name = saved["recipe"]["agent"]
    learner = saved["learner"]
    if not learner or not isinstance(name, str):  # a user's learner stores what it likes
        return None
    if name == "auto":
        learner = learner["value"] or {}
    return learner.get("planner")


STEPS: Steps = {1: _from_format_1, 2: _from_format_2, 3: _from_format_3, 5: _from_format_5}
