"""What becomes of an option that could have no effect on a run.

A preset, or a sweep across agents, offers its options to several agents, and each leaves out what
it cannot use. An option that was typed for this run alone is refused.
"""

import copy
import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import gymnasium

from kgp_rl.agents.config import DEFAULT_NAMES, defaults
from kgp_rl.evaluation.oracle import find_model
from kgp_rl.runs.config import GROUPS, EnvConfig, RunConfig
from kgp_rl.utils.options import Unused, flatten, is_within

CHANGE_ALL = ("agent", "agent.name", "experiment")
"""A sweep over one of these can change whether any option is used."""


@dataclass(frozen=True)
class Typed:
    """The keys on a command line. `swept` are those of them that have several values."""

    keys: tuple[str, ...] = ()
    swept: tuple[str, ...] = ()

    def insists_on(self, option: Unused) -> bool:
        causes = option.causes.split()
        if any(key in CHANGE_ALL or is_within(key, one) for key in self.swept for one in causes):
            return False
        # Choosing `kernel=rbf` sets its name, and not the length-scale that a preset gives it.
        keys = [f"{key}.name" if key in GROUPS else key for key in self.keys]
        return any(is_within(key, option.key) or is_within(option.key, key) for key in keys)


def unused_by_the_run(config: RunConfig, env: gymnasium.Env) -> Iterator[Unused]:
    """Those of a run's own options that would have no effect, if they were set."""
    if not config.eval_every:
        yield Unused("eval_episodes", "eval_every is not set", "eval_every")
    if config.env.reference_return is not None and find_model(env) is not None:
        yield Unused("env.reference_return", "this task's oracle gives the true regret", "env")


def reset(config: RunConfig, key: str) -> dict[str, Any]:
    """Give an option, or a whole group, its default. Return {key: its value}, if that differed."""
    group, _, inner = key.partition(".")
    if group == "env":
        default = getattr(EnvConfig, inner)
    elif inner:
        default = flatten(untouched(group, getattr(config, group)))[inner]
    else:
        default = untouched(group, {}) if group in GROUPS else getattr(RunConfig, key)
    before = assign(config, key, default)
    return {} if before == default else {key: before}


def untouched(group: str, given: dict[str, Any]) -> dict[str, Any]:
    """The options of a group with the same name as `given`, before any other is set."""
    if group != "beta":
        return defaults(group, given)
    name = {"name": given.get("name", DEFAULT_NAMES[group])}
    return defaults(group, name) | name


def assign(config: RunConfig, key: str, value: Any) -> Any:
    """Set the option with a dotted `key`, and return what it was."""
    *path, last = key.split(".")
    node = vars(config)
    for name in path:
        node = node[name] if isinstance(node[name], dict) else vars(node[name])
    before = node.get(last)
    node[last] = value
    return before


def as_given(config: RunConfig, left_out: dict[str, Any]) -> dict[str, Any]:
    """The flat options of a run before it left some out."""
    restored = copy.deepcopy(config)
    for key, value in reversed(left_out.items()):
        assign(restored, key, value)
    return flatten(dataclasses.asdict(restored))
