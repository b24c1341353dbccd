"""From Hydra's options to one run, for the command line and for `run_experiment`."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from kgp_rl.cli.common import instantiate
from kgp_rl.cli.words import keys_of
from kgp_rl.errors import InputError
from kgp_rl.runs import launch
from kgp_rl.runs.config import run_config
from kgp_rl.runs.folder import RunFolder
from kgp_rl.runs.unused import Typed

RESUME_KEYS = ("resume", *launch.FREE)


def start_job(
    options: DictConfig, folder: RunFolder, typed: Typed, *, started_in: str, sweep: bool = False
) -> dict[str, Any]:
    """Return the run's summary. A job of a `sweep` shows no progress, and may be started again."""
    try:
        values: Any = OmegaConf.to_container(options, resolve=True, throw_on_missing=True)
        config = run_config(values)
        if config.resume:
            raise InputError("resume belongs on the command line: kgp-rl resume=RUN")
        if sweep:
            config.progress = False
        return launch.start(
            config, folder, instantiate, started_in=started_in, may_resume=sweep, typed=typed
        )
    except Exception:
        _remove_if_unused(folder.path)
        raise


def typed_in_job(swept: Sequence[str] | None = None) -> Typed:
    """The keys on the command line of Hydra's job. In a sweep, any may vary unless `swept` says."""
    job: Any = HydraConfig.get()
    keys = keys_of(job.overrides.task)
    if job.mode == RunMode.RUN:
        return Typed(keys)
    from_files = keys_of(list(job.sweeper.get("params") or ()))
    return Typed(keys, keys if swept is None else (*swept, *from_files))


def resume_words(words: Sequence[str]) -> tuple[RunFolder, dict[str, Any]]:
    """Continue the run that `resume=RUN` names, and return its folder and its summary."""
    folder, given = to_resume(words)
    changes: Any = OmegaConf.to_container(OmegaConf.from_dotlist([*map("=".join, given.items())]))
    launch.resume(folder, changes, instantiate)
    return folder, folder.read_summary()


def to_resume(words: Sequence[str]) -> tuple[RunFolder, dict[str, str]]:
    """The folder and the other options. Hydra is left out, so that any path can be given."""
    given = {}
    for word in words:
        key, _, value = word.partition("=")
        given[key] = value
    if other := [key for key in given if key not in RESUME_KEYS]:
        raise InputError(
            f"A resumed run keeps its options, so {other[0]} cannot be given. "
            f"Only {', '.join(RESUME_KEYS[1:])} can."
        )
    return RunFolder(Path(given.pop("resume").strip("'\"")).expanduser()), given


def _remove_if_unused(path: Path) -> None:
    """The folder has been made before all options were checked."""
    with suppress(OSError):
        if [entry.name for entry in path.iterdir()] in ([], [".lock"]):
            (path / ".lock").unlink(missing_ok=True)
            path.rmdir()
