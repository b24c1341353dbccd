"""What earlier formats left out because it follows from the spaces."""

from kgp_rl.core.spaces import Actions, Layout, restore
from kgp_rl.core.transitions import Columns
from kgp_rl.storage.versions import Content


def columns_of(described: Content) -> Columns:
    """The columns of the transitions, from a policy's content or an agent's recipe."""
    observations = Layout(restore(described["observation_space"]), "observation")
    return Columns(observations, Actions(restore(described["action_space"])))


def default_names(described: Content) -> list[str]:
    """The names of the observation's and the action's columns, when no log has named them."""
    columns = columns_of(described)
    return columns.names[columns.state.start : columns.action.stop]
