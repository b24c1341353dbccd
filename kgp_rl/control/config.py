"""Every option of `gp_mpc`, with its default. docs/configuration.md explains them."""

from dataclasses import dataclass

from kgp_rl.core.task import EXPLORATIONS, ViewConfig
from kgp_rl.utils.options import option

TERMINAL_VALUES = ("learned", "extrapolated")


@dataclass
class MpcConfig(ViewConfig):
    """An option that is None is left to `design.choose_design`."""

    name: str = option("gp_mpc", choices=("gp_mpc",))
    solver: str | None = None
    repeat: int | None = option(None, least=1)
    depth: int | None = option(None, least=1, below=501)
    terminal_value: str | None = option(None, choices=TERMINAL_VALUES)
    end_stops: bool | None = None
    goal_hill: bool | None = None
    model_points: int = option(200, least=10, below=1001)
    refit_in_episodes: bool = True
    exploration: str = option("ucb", choices=EXPLORATIONS)
    follow_log: bool = True
