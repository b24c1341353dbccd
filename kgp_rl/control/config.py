"""Every option of `gp_mpc`, with its default. docs/configuration.md explains them."""

from dataclasses import dataclass

from kgp_rl.core.task import EXPLORATIONS, ViewConfig
from kgp_rl.utils.options import option


@dataclass
class MpcConfig(ViewConfig):
    name: str = option("gp_mpc", choices=("gp_mpc",))
    repeat: int | None = option(None, least=1)
    depth: int | None = option(None, least=1, below=501)
    model_points: int = option(200, least=10, below=1001)
    refit_in_episodes: bool = True
    exploration: str = option("ucb", choices=EXPLORATIONS)
    follow_log: bool = True
