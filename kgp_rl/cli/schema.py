"""Where Hydra finds our options: the files in conf/, and the dataclasses with the defaults."""

from dataclasses import asdict

from hydra.core.config_search_path import ConfigSearchPath
from hydra.core.config_store import ConfigStore
from hydra.core.plugins import Plugins
from hydra.plugins.search_path_plugin import SearchPathPlugin

from kgp_rl.agents.config import OPTIONS
from kgp_rl.cli.common import PACKAGE
from kgp_rl.gp.betas import SCHEDULES
from kgp_rl.gp.kernels.config import KernelConfig
from kgp_rl.runs.config import RunConfig
from kgp_rl.value.config import ValueConfig

CONFIGS = PACKAGE / "conf" if (PACKAGE / "conf").is_dir() else PACKAGE.parent / "conf"


class OurGroups(SearchPathPlugin):
    def manipulate_search_path(self, search_path: ConfigSearchPath) -> None:
        search_path.append("kgp-rl", f"file://{CONFIGS}")


def register_configs() -> None:
    """Let your own Hydra application compose our groups. Call it before that starts.

    Its config can then list `kgp_rl` among its defaults, and go to `run_experiment`.
    """
    register_defaults()
    Plugins.instance().register(OurGroups)


def register_defaults() -> None:
    """The files in conf/ extend these. Types and limits are checked later, with better messages."""
    nodes = {"run": RunConfig(), "agent": ValueConfig(), "kernel": KernelConfig()}
    nodes |= {name: OPTIONS[name]() for name in ("auto", "gp_mpc")}
    nodes |= {name: schedule() for name, schedule in SCHEDULES.items()}
    for name, node in nodes.items():
        ConfigStore.instance().store(name, asdict(node), group="schema")  # type: ignore[call-overload]
