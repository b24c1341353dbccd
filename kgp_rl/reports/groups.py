"""Finding runs, and grouping them by what differs in their options."""

import dataclasses
import json
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from statistics import mode
from typing import Any, NamedTuple

import numpy as np

from kgp_rl.core.arrays import Array, Indices
from kgp_rl.errors import InputError
from kgp_rl.reports.labels import as_words, labels
from kgp_rl.runs.folder import RunFolder, StoredRun, read_json
from kgp_rl.runs.unused import as_given
from kgp_rl.utils.options import flatten, is_within

INCIDENTAL = (
    "seed",
    "resume",
    "progress",
    "pictures",
    "diagnostics",
    "threads",
    "device",
    "eval_every",
    "eval_episodes",
)
"""Options that runs of one group may differ in."""
TASK = (
    "env.id",
    "env.kwargs",
    "env.horizon",
    "env.reference_return",
    "env.endless",
    "agent.discount",
)
"""Options that start like this change what a return or a regret means."""
TASK_DEFAULTS = {"env.endless": False, "agent.discount": 1}
"""A task's description leaves these values out, and None for its other options."""
RUN_FILES = ("config.json", "summary.json", "episodes.csv", "refused.json")


class Curves(NamedTuple):
    """One column of `episodes.csv` for all the runs of a group."""

    episodes: Indices
    """Those at which every run has a value."""
    values: Array
    """(runs, episodes)."""


@dataclass
class Group:
    """Finished runs that differ only in their seeds."""

    options: dict[str, Any]
    given: dict[str, Any]
    """The same before any were left out as having no effect."""
    left_out: set[str] = field(default_factory=set)
    label: str = ""
    runs: dict[int, Path] = field(default_factory=dict)
    tables: list[list[dict[str, Any]]] = field(default_factory=list)

    @cached_property
    def task(self) -> str:
        """Equal for groups whose returns and regrets mean the same."""
        options = {k: v for k, v in self.options.items() if k.startswith(TASK)}
        return as_words({k: v for k, v in options.items() if v != TASK_DEFAULTS.get(k)})

    @property
    def used(self) -> dict[str, Any]:
        """The options, without those that were left out."""
        return {
            key: value
            for key, value in self.options.items()
            if not any(is_within(key, unused) for unused in self.left_out)
        }

    @property
    def episodes(self) -> int:
        return self.options["episodes"]

    def curves(self, column: str) -> Curves | None:
        """None if there is no episode at which every run has the column."""
        values = np.array([[row.get(column) for row in table] for table in self.tables], float)
        known = np.isfinite(values).all(0)
        return Curves(np.flatnonzero(known), values[:, known]) if known.any() else None

    def steps(self) -> Array:
        """(runs, episodes): the environment's steps up to the end of each episode."""
        return np.array([[row["steps"] for row in table] for table in self.tables]).cumsum(1)


def find_groups(paths: Iterable[Path]) -> tuple[list[Group], list[str]]:
    """The groups among the runs in or under `paths`, and a note on each run that is left out."""
    groups: dict[str, Group] = {}
    notes = []
    for path in _run_folders(paths):
        try:
            run, table = _read(RunFolder(path))
        except InputError as error:
            notes.append(f"Left out {path}: {error}")
            continue
        seed = run.config.seed
        options = _essential(flatten(dataclasses.asdict(run.config)))
        new = Group(options, _essential(as_given(run.config, run.left_out)))
        group = groups.setdefault(json.dumps(options, sort_keys=True), new)
        group.left_out.update(run.left_out)
        if seed in group.runs:
            notes.append(
                f"Left out {path}: it repeats the options and the seed of {group.runs[seed]}."
            )
            continue
        group.runs[seed] = path
        group.tables.append(table)
    if not groups:
        raise InputError("\n".join(["There is no finished run to report on.", *notes]))
    found = list(groups.values())
    _label(found)
    return found, [*notes, *_unequal(found)]


def _run_folders(paths: Iterable[Path]) -> list[Path]:
    found: dict[Path, Path] = {}
    for path in paths:
        if not path.is_dir():
            raise InputError(f"{path} is not a folder. Give the folders of runs or of sweeps.")
        inside = list(_runs_under(path))
        if not inside:
            raise InputError(f"There is no run in or under {path}.")
        for folder in sorted(inside, key=lambda p: (p.parent, len(p.name), p.name)):
            found.setdefault(Path(os.path.realpath(folder)), folder)
    return list(found.values())


def _runs_under(top: Path) -> Iterator[Path]:
    """The runs, through links too, and the links that lead nowhere."""
    entered = set()
    for name, folders, files in os.walk(top, followlinks=True):
        folder = Path(name)
        entered.add(folder.resolve())
        folders[:] = sorted(one for one in folders if (folder / one).resolve() not in entered)
        if any(file in RUN_FILES for file in files):
            yield folder
        else:
            yield from (folder / file for file in files if not (folder / file).exists())


def _read(folder: RunFolder) -> tuple[StoredRun, list[dict[str, Any]]]:
    if not folder.path.exists():
        raise InputError(f"it is a link to {folder.path.readlink()}, which is not there.")
    if folder.refusal.exists() and not folder.files:
        refusal = read_json(folder.refusal)
        raise InputError(f"{' '.join(refusal['overrides'])} could not start. {refusal['error']}")
    run = folder.read_config()
    config = run.config
    summary = folder.read_summary()
    table = folder.read_episodes()
    progress = f"{len(table)} of {config.episodes} episodes"
    if summary.get("status") == "failed":
        raise InputError(f"it failed after {progress} ({summary.get('error')}).")
    if summary.get("status") != "finished" or len(table) != config.episodes:
        raise InputError(f"it is unfinished, with {progress}.")
    if not table:
        raise InputError("it played no episodes.")
    return run, table


def _essential(options: dict[str, Any]) -> dict[str, Any]:
    """Those of a run's flat options that can change its result, apart from the seed."""
    options = {key: value for key, value in options.items() if key not in INCIDENTAL}
    beta_ignores_length = options.get("beta.name") in ("scaled", "constant", "log")
    if beta_ignores_length and not options.get("agent.projection.grow_radius"):
        del options["planned_episodes"]  # nothing has read it
    return options


def _label(groups: list[Group]) -> None:
    """A group that nothing sets apart is named by its agent."""
    for group, label in zip(groups, labels([group.used for group in groups]), strict=True):
        agent = group.options.get("agent.name") or group.options["agent._target_"]
        group.label = label or f"agent={agent}"


def _unequal(groups: list[Group]) -> Iterator[str]:
    """Notes on groups that are longer or shorter than most runs of their task, or smaller."""
    for group in groups:
        usual = mode(g.episodes for g in groups if g.task == group.task for _ in g.runs)
        if group.episodes != usual:
            yield (
                f"Unequal length, {group.episodes} episodes against {usual}, so grouped "
                f"apart and not compared: {', '.join(map(str, group.runs.values()))}"
            )
    if len({len(group.runs) for group in groups}) > 1:
        yield "The groups have unequal numbers of runs."
