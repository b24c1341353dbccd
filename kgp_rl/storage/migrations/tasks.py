"""What a step needs to know of the task, from a policy's content or an agent's recipe."""

from typing import Any

from kgp_rl.core.spaces import Actions, Layout
from kgp_rl.core.task import ENDLESS, Task
from kgp_rl.core.tracking import Tracking
from kgp_rl.core.transitions import Columns
from kgp_rl.storage.spaces import restore
from kgp_rl.storage.versions import Content


def columns_of(described: Content) -> Columns:
    """The columns of the transitions."""
    observations = Layout(restore(described["observation_space"]), "observation")
    return Columns(observations, Actions(restore(described["action_space"])))


def default_names(described: Content) -> list[str]:
    """The names of the observation's and the action's columns, when no log has named them."""
    columns = columns_of(described)
    return columns.names[columns.state.start : columns.action.stop]


def outline_of_task(
    described: Content, *, history: int, functions: list[str], tracking: Any, declarations: Content
) -> Task:
    """A task to choose a design for. It tells which `functions` the user gave, but has none."""
    columns = columns_of(described)
    return Task(
        columns.observations,
        columns.actions,
        described["horizon"] or ENDLESS,
        described["seed"],
        history=history,
        move_penalty=described["move_penalty"],
        tracking=Tracking(**tracking) if tracking else None,
        **dict.fromkeys(functions, _not_stored),  # type: ignore[arg-type]
        **declarations,
    )


def _not_stored(*_: Any) -> Any:
    raise AssertionError("A file holds no code.")
