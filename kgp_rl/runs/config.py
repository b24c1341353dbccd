"""The options of a run. Importing this does not import torch."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from kgp_rl.agents.config import DEFAULT_NAMES, defaults
from kgp_rl.core.task import DeclaredBounds
from kgp_rl.errors import InputError
from kgp_rl.logs.config import LogConfig
from kgp_rl.utils.options import build, check, option

GROUPS = ("agent", "kernel", "value_kernel", "beta")
CHOICES = ("name", "_target_", "id")
"""The options that say which member of a group was chosen."""


@dataclass
class TrackingConfig:
    """The arguments of `Tracking`, which checks them."""

    sensors: Any = None
    setpoints: Any = None
    targets: Any = None
    weights: Any = None
    norm: str = "square"
    prices: Any = None


@dataclass
class EnvConfig(DeclaredBounds):
    id: str | None = None
    kwargs: dict[str, Any] = field(default_factory=dict)
    horizon: int | None = option(None, least=1)
    reference_return: float | None = None
    objective: str | None = None
    tracking: TrackingConfig = field(default_factory=TrackingConfig)
    exogenous: Any = None
    limits: Any = None
    rates: Any = None
    angles: Any = None
    deadline: float | None = option(None, above=0)
    constraints: str | None = None
    baseline: str | None = None
    physics: str | None = None
    endless: bool = False


@dataclass
class RunConfig:
    """`agent`, `kernel`, `value_kernel` and `beta` are checked when the agent is made."""

    seed: int = option(0, least=0)
    episodes: int = option(100, least=0)
    planned_episodes: int | None = option(None, least=1)
    data: str | None = None
    log: LogConfig = field(default_factory=LogConfig)
    eval_every: int | None = option(None, least=1)
    eval_episodes: int = option(5, least=1)
    resume: str | None = None
    diagnostics: bool = False
    pictures: bool = True
    progress: bool = True
    device: str = "cpu"
    threads: int = option(1, least=1)
    env: EnvConfig = field(default_factory=EnvConfig)
    agent: Any = field(default_factory=dict)
    kernel: Any = field(default_factory=dict)
    value_kernel: Any = field(default_factory=dict)
    beta: Any = field(default_factory=dict)


def run_config(values: Mapping[str, Any]) -> RunConfig:
    """The checked options. Each one that `values` lacks has its default."""
    config = build(RunConfig, values)
    if not config.env.id:
        raise InputError("env=gym needs an id, such as env.id=CartPole-v1.")
    if not isinstance(config.env.kwargs, dict):
        raise InputError("env.kwargs must be a mapping, such as +env.kwargs.size=7.")
    for group in GROUPS:
        given = getattr(config, group)
        if not isinstance(given, dict):
            raise InputError(f"{group} is a group of options. Choose one as {group}=NAME.")
        check(f"{group}.name", given.get("name"), str | None)
        if group in DEFAULT_NAMES and not {"name", "_target_"} & set(given):
            given = {"name": DEFAULT_NAMES[group], **given}
        setattr(config, group, _completed(given, defaults(group, given)))
    if not config.episodes and not config.data:
        raise InputError("episodes=0 only fits a policy to a log. Add data=LOG.csv, or episodes.")
    if config.log != LogConfig() and not config.data:
        raise InputError("log.* names the columns of a log. Add data=LOG.csv.")
    config.planned_episodes = config.planned_episodes or max(config.episodes, 1)
    return config


def _completed(given: Any, default: Any) -> Any:
    """`given`, with the keys that it lacks taken from `default`, at every depth."""
    if not (isinstance(given, dict) and isinstance(default, dict)):
        return given
    return default | {key: _completed(value, default.get(key)) for key, value in given.items()}
