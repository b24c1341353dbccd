"""Starting and resuming a run. The folder is claimed before torch is imported."""

import dataclasses
import gc
import os
import shlex
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from kgp_rl.errors import InputError
from kgp_rl.runs.config import RunConfig, run_config
from kgp_rl.runs.folder import RunFolder, StoredRun, digest
from kgp_rl.runs.modules import importing_for
from kgp_rl.runs.signals import stopping_in_order
from kgp_rl.runs.unused import Typed, as_given
from kgp_rl.utils.options import flatten

FREE = ("episodes", "progress", "pictures")
"""The options that may change when a run is continued."""


def start(
    config: RunConfig,
    folder: RunFolder,
    instantiate: Callable[..., Any],
    *,
    started_in: str,
    may_resume: bool,
    typed: Typed,
) -> dict[str, Any]:
    """Run `config` in a folder that holds no run yet, and return the summary.

    With `may_resume`, as for a sweep's job that is started again, the folder may hold this run.
    """
    if config.data:
        config.data = str((started_in / Path(config.data).expanduser()).resolve())
    if may_resume and folder.config.exists() and _is_same_run(config, folder.read_config()):
        return _finish(config, folder, instantiate)
    folder.path.mkdir(parents=True, exist_ok=True)
    with folder.locked():
        if taken := folder.files:
            raise InputError(
                f"{folder.path} already holds a run ({taken[0].name}). Choose another folder, or "
                f"continue it with: {resume_command(folder)}"
            )
        run = StoredRun(config, started_in, digest(config.data) if config.data else None)
        folder.write_config(run)
        folder.refusal.unlink(missing_ok=True)
        return _run(run, folder, instantiate, typed, is_new=True)


def resume(
    folder: RunFolder, changes: dict[str, Any], instantiate: Callable[..., Any]
) -> dict[str, Any]:
    """Continue a run with `changes` to its options, and return the summary."""
    folder.read_config()  # a folder that is no run is refused before it gets a lock file
    with folder.locked():
        run = folder.read_config()
        run.config = run_config(dataclasses.asdict(run.config) | changes)
        return _run(run, folder, instantiate, Typed(), is_new=False)


def resume_command(folder: RunFolder) -> str:
    return shlex.join(["kgp-rl", f"resume={folder.path}"])


def _is_same_run(config: RunConfig, stored: StoredRun) -> bool:
    """Whether the options and the log are those of the stored run, apart from the free options."""
    free = {key: getattr(stored.config, key) for key in FREE}
    if config.planned_episodes == config.episodes:  # as it is by default
        free["planned_episodes"] = stored.config.planned_episodes
    if flatten(dataclasses.asdict(config) | free) != as_given(stored.config, stored.left_out):
        return False
    if config.data and stored.data_sha256 and os.path.exists(config.data):
        return digest(config.data) == stored.data_sha256
    return True


def _finish(
    config: RunConfig, folder: RunFolder, instantiate: Callable[..., Any]
) -> dict[str, Any]:
    """Play the episodes of `config` that the run in `folder` lacks, if there are any."""
    summary = folder.read_summary()
    finished = summary.get("status") == "finished" and folder.policy.exists()
    if finished and summary["episodes"] >= config.episodes:
        return summary
    config.episodes = max(config.episodes, folder.read_config().config.episodes)
    return resume(folder, {key: getattr(config, key) for key in FREE}, instantiate)


def _run(
    run: StoredRun,
    folder: RunFolder,
    instantiate: Callable[..., Any],
    typed: Typed,
    *,
    is_new: bool,
) -> dict[str, Any]:
    """If the options are refused, a new run leaves no file, and a resumed one stays as it was."""
    with _without_garbage_collection():
        from kgp_rl.runs.runner import Runner, fixed_threads
        from kgp_rl.runs.seeding import borrowing_globals

    with (
        borrowing_globals(),
        importing_for(run),
        fixed_threads(run.config.threads),
        stopping_in_order(),
    ):
        try:
            runner = Runner(run, folder, instantiate, typed)
        except Exception:
            if is_new:
                folder.config.unlink()
            raise
        try:
            return runner.run()
        except BaseException as error:
            error.add_note(
                f"Every transition so far is saved. Continue with: {resume_command(folder)}"
            )
            raise


@contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """For imports, whose objects last. Each full collection would walk them again, for 0.1 s."""
    collecting = gc.isenabled()
    modules = len(sys.modules)
    gc.disable()
    try:
        yield
    finally:
        if len(sys.modules) > modules:
            gc.freeze()
        if collecting:
            gc.enable()
