"""Starting and resuming a run. The folder is claimed before torch is imported."""

import dataclasses
import gc
import os
import shlex
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from kgp_rl.errors import InputError
from kgp_rl.runs.config import RunConfig, run_config
from kgp_rl.runs.folder import RunFolder


def start(config: RunConfig, folder: RunFolder, instantiate: Callable[..., Any]) -> dict[str, Any]:
    """Run `config` in a folder that holds no run yet, and return the summary."""
    from_here = os.getcwd()
    config.data = config.data and str(Path(config.data).expanduser().resolve())
    folder.path.mkdir(parents=True, exist_ok=True)
    with folder.locked(), importing_from(from_here):
        if taken := folder.files:
            raise InputError(
                f"{folder.path} already holds a run ({taken[0].name}). Choose another folder, or "
                f"continue it with: {resume_command(folder)}"
            )
        folder.write_config(config, from_here)
        return _run(config, folder, instantiate, lambda: None, folder.config.unlink)


def resume(
    folder: RunFolder, changes: dict[str, Any], instantiate: Callable[..., Any]
) -> dict[str, Any]:
    """Continue a run with `changes` to its options, and return the summary."""
    folder.read_config()
    with folder.locked():
        config, started_in = folder.read_config()
        config = run_config(dataclasses.asdict(config) | changes)
        with importing_from(os.getcwd(), started_in):
            accept = partial(folder.write_config, config, started_in)
            return _run(config, folder, instantiate, accept, lambda: None)


def _run(
    config: RunConfig,
    folder: RunFolder,
    instantiate: Callable[..., Any],
    accept: Callable[[], None],
    reject: Callable[[], None],
) -> dict[str, Any]:
    from kgp_rl.runs.runner import Runner, fixed_threads

    # Each full collection would otherwise walk all of torch's objects again, for 0.1 s.
    gc.freeze()
    with fixed_threads(config.threads):
        try:
            runner = Runner(config, folder, instantiate)
        except Exception:
            reject()
            raise
        accept()
        try:
            return runner.run()
        except BaseException as error:
            error.add_note(
                f"Every transition so far is saved. Continue with: {resume_command(folder)}"
            )
            raise


def resume_command(folder: RunFolder) -> str:
    return shlex.join(["kgp-rl", f"resume={folder.path}"])


@contextmanager
def importing_from(*folders: str) -> Iterator[None]:
    """Lets `env.id=module:Name-v0` and `_target_` find modules in these folders."""
    sys.path[:0] = folders
    try:
        yield
    finally:
        for folder in folders:
            with suppress(ValueError):
                sys.path.remove(folder)
