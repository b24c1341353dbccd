"""A run from Python, with the options of the command line."""

import os
import secrets
import shlex
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

import hydra
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException
from omegaconf import DictConfig
from omegaconf.errors import OmegaConfBaseException

from kgp_rl.cli.common import hydra_message
from kgp_rl.cli.jobs import resume_words, start_job, typed_in_job
from kgp_rl.cli.schema import CONFIGS, register_defaults
from kgp_rl.cli.words import keys_of, readable
from kgp_rl.errors import InputError
from kgp_rl.runs.folder import RunFolder
from kgp_rl.runs.unused import Typed
from kgp_rl.storage.atomic import PathLike


def run_experiment(
    options: Sequence[str] | DictConfig = (), folder: PathLike | None = None
) -> dict[str, Any]:
    """Do what `kgp-rl` does for one run, and return the content of its `summary.json`.

    Args:
        options: overrides such as ["env=gridworld", "agent=kovi0"], or a composed `DictConfig`.
            ["resume=RUN", "episodes=200"] continues a run.
        folder: where the run is written. The default is a new folder in `runs`.
    """
    try:
        if isinstance(options, DictConfig):
            typed = typed_in_job() if HydraConfig.initialized() else Typed()
            return _start(options, folder, typed)
        words = _checked(options)
        if not any(word.startswith("resume=") for word in words):
            return _start(compose(words), folder, Typed(keys_of(words)))
    except (HydraException, OmegaConfBaseException) as error:
        raise InputError(hydra_message(error)) from None
    if folder is not None:
        raise InputError("A resumed run stays in its folder. Leave out folder=.")
    return resume_words(words)[1]


def compose(words: Sequence[str]) -> DictConfig:
    """The options that `kgp-rl WORDS` would get. The caller may be a Hydra application itself."""
    register_defaults()
    shared = GlobalHydra.instance()
    callers = shared.hydra
    shared.clear()
    try:
        with hydra.initialize_config_dir(str(CONFIGS), version_base="1.3"):
            return hydra.compose("kgp_rl", list(words))
    finally:
        GlobalHydra.instance().hydra = callers


def _checked(options: Any) -> list[str]:
    words = shlex.split(options) if isinstance(options, str) else options
    if not (isinstance(words, Sequence) and all(isinstance(word, str) for word in words)):
        raise InputError('Give the options as a list such as ["env=gridworld"], or a DictConfig.')
    if own := [word for word in words if word.lstrip("+~").startswith(("hydra.", "hydra/", "-"))]:
        raise InputError(f"{own[0]} is for the command line. Name the run's folder as folder=.")
    return [word if word.startswith("resume=") else readable(word, False) for word in words]


def _start(options: DictConfig, folder: PathLike | None, typed: Typed) -> dict[str, Any]:
    if folder is None:
        folder = f"runs/{datetime.now():%Y-%m-%d_%H-%M-%S}_{secrets.token_hex(3)}"
    place = RunFolder(Path(folder).expanduser().absolute())
    start_job(options, place, typed, started_in=os.getcwd())
    return place.read_summary()
