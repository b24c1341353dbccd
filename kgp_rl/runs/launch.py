"""Starting and resuming a run. The folder is claimed before torch is imported."""

import dataclasses
import gc
import os
import shlex
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from kgp_rl.errors import InputError
from kgp_rl.runs.config import RunConfig, flatten, run_config
from kgp_rl.runs.folder import RunFolder, digest
from kgp_rl.runs.modules import importing_for
from kgp_rl.runs.signals import stopping_in_order

FREE = ("episodes", "progress", "pictures")
"""The options that may change when a run is continued."""


def start(
    config: RunConfig,
    folder: RunFolder,
    instantiate: Callable[..., Any],
    *,
    started_in: str,
    may_resume: bool,
) -> dict[str, Any]:
    """Run `config` in a folder that holds no run yet, and return the summary.

    With `may_resume`, as for a sweep's job that is started again, the folder may hold this run.
    """
    config.data = config.data and str((started_in / Path(config.data).expanduser()).resolve())
    if may_resume and folder.config.exists() and _is_run(config, folder):
        stored = folder.read_config()[0]
        summary = folder.read_summary()
        done = summary.get("status") == "finished" and folder.policy.exists()
        if done and summary["episodes"] >= config.episodes:
            return summary
        config.episodes = max(config.episodes, stored.episodes)
        return resume(folder, {key: getattr(config, key) for key in FREE}, instantiate)
    folder.path.mkdir(parents=True, exist_ok=True)
    with folder.locked(), importing_for(config, started_in):
        if taken := folder.files:
            raise InputError(
                f"{folder.path} already holds a run ({taken[0].name}). Choose another folder, or "
                f"continue it with: {resume_command(folder)}"
            )
        folder.write_config(config, started_in, digest(config.data) if config.data else None)
        return _run(config, folder, instantiate, lambda: None, folder.config.unlink)


def resume(
    folder: RunFolder, changes: dict[str, Any], instantiate: Callable[..., Any]
) -> dict[str, Any]:
    """Continue a run with `changes` to its options, and return the summary."""
    folder.read_config()
    with folder.locked():
        config, started_in = folder.read_config()
        config = run_config(dataclasses.asdict(config) | changes)
        with importing_for(config, started_in):
            accept = partial(folder.write_config, config, started_in, folder.log_digest())
            return _run(config, folder, instantiate, accept, lambda: None)


def _is_run(config: RunConfig, folder: RunFolder) -> bool:
    """Options that a later release has added do not count."""
    stored, given = (flatten(dataclasses.asdict(x)) for x in (folder.read_config()[0], config))
    free = (*FREE, "planned_episodes") if config.planned_episodes == config.episodes else FREE
    own = [key for key in given if key.startswith("env.kwargs.")]
    if any(stored.get(key) != given.get(key) for key in [*stored, *own] if key not in free):
        return False
    there = config.data and os.path.exists(config.data) and folder.log_digest()
    return not there or digest(str(config.data)) == there


def _run(
    config: RunConfig,
    folder: RunFolder,
    instantiate: Callable[..., Any],
    accept: Callable[[], None],
    reject: Callable[[], None],
) -> dict[str, Any]:
    with _uncollected():
        from kgp_rl.runs.runner import Runner, fixed_threads

    with fixed_threads(config.threads), stopping_in_order():
        try:
            runner = Runner(config, folder, instantiate)
        except Exception:
            reject()
            raise
        try:
            return runner.run(accept)
        except BaseException as error:
            error.add_note(
                f"Every transition so far is saved. Continue with: {resume_command(folder)}"
            )
            raise


@contextmanager
def _uncollected() -> Iterator[None]:
    """For imports, whose objects last. Each full collection would walk them again, for 0.1 s."""
    collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        if collecting:
            gc.enable()


def resume_command(folder: RunFolder) -> str:
    return shlex.join(["kgp-rl", f"resume={folder.path}"])
