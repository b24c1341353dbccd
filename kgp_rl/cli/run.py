"""`kgp-rl`: one run, a sweep, or the continuation of a run."""

import os
import secrets
import shlex
import shutil
import sys
from collections.abc import Iterator
from contextlib import chdir, contextmanager, suppress
from pathlib import Path
from typing import Any

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.experimental.callback import Callback
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from kgp_rl.cli.common import PACKAGE, instantiate, short_errors, short_notices
from kgp_rl.cli.schema import register_defaults
from kgp_rl.cli.words import readable, sweep_words
from kgp_rl.errors import InputError
from kgp_rl.runs import launch
from kgp_rl.runs.config import run_config
from kgp_rl.runs.folder import RunFolder
from kgp_rl.runs.signals import stopping_in_order

CONFIGS = PACKAGE / "conf" if (PACKAGE / "conf").is_dir() else PACKAGE.parent / "conf"
RESUME_KEYS = ("resume", *launch.FREE)


class OrderlySweeps(Callback):
    """conf/config.yaml names it, since only Hydra knows which launcher the options choose."""

    def on_multirun_start(self, config: DictConfig, **_: Any) -> None:
        if config.hydra.launcher._target_.endswith("JoblibLauncher"):
            from kgp_rl.cli.workers import use_orderly_backend

            use_orderly_backend()


def main() -> None:
    with short_errors():
        if any(word.startswith("resume=") for word in sys.argv[1:]):
            return _resume(sys.argv[1:])
        sweep = not {"-m", "--multirun"}.isdisjoint(sys.argv)
        _through_hydra([readable(word, sweep) for word in sys.argv[1:]])


def _through_hydra(words: list[str]) -> None:
    register_defaults()
    given = sys.argv[1:]
    sys.argv[1:] = words
    try:
        with (
            _variable("KGP_RL_RUN_ID", secrets.token_hex(3)),  # it reaches every launcher's workers
            _variable("HYDRA_FULL_ERROR", "1"),  # so Hydra hands its errors back to us
            stopping_in_order(),
        ):
            hydra.main(str(CONFIGS), "config", version_base="1.3")(task)()
    finally:
        sys.argv[1:] = given


@contextmanager
def _variable(name: str, value: str | None) -> Iterator[None]:
    """Set an environment variable for a while, or remove it with None."""
    before = os.environ.pop(name, None)
    if value is not None:
        os.environ[name] = value
    try:
        yield
    finally:
        os.environ.pop(name, None)
        if before is not None:
            os.environ[name] = before


def task(options: DictConfig) -> None:
    """One job. It may run in a launcher's worker."""
    short_notices()
    job: Any = HydraConfig.get()
    folder = RunFolder(job.runtime.output_dir)
    try:
        values: Any = OmegaConf.to_container(options, resolve=True, throw_on_missing=True)
        config = run_config(values)
        if config.resume:
            raise InputError("resume belongs on the command line: kgp-rl resume=RUN")
        sweep = job.mode != RunMode.RUN
        here = job.runtime.cwd
        if sweep:
            config.progress = False
        with _variable("HYDRA_FULL_ERROR", None):  # a simulator's processes must not inherit it
            summary = launch.start(config, folder, instantiate, started_in=here, may_resume=sweep)
    except Exception:
        _remove_if_unused(folder.path)
        raise
    _announce(folder, summary, Path(here), brief=sweep)


def _resume(words: list[str]) -> None:
    """Hydra is left out, so that it cannot touch the folder and any path can be given."""
    given = {}
    for word in words:
        key, _, value = word.partition("=")
        given[key] = value
    if other := [key for key in given if key not in RESUME_KEYS]:
        raise InputError(
            f"A resumed run keeps its options, so {other[0]} cannot be given. "
            f"Only {', '.join(RESUME_KEYS[1:])} can."
        )
    folder = RunFolder(Path(given.pop("resume").strip("'\"")).expanduser())
    if (folder.path / "multirun.yaml").exists() and not folder.config.exists():
        words, started_in = sweep_words(folder.path, given)
        with chdir(started_in if os.path.isdir(started_in) else "."):
            return _through_hydra(words)
    changes: Any = OmegaConf.to_container(
        OmegaConf.from_dotlist([f"{k}={v}" for k, v in given.items()])
    )
    _announce(folder, launch.resume(folder, changes, instantiate), Path.cwd(), brief=False)


def _remove_if_unused(path: Path) -> None:
    """Hydra has made the folder before the options were checked."""
    with suppress(OSError):
        if [entry.name for entry in path.iterdir()] in ([], [".lock"]):
            (path / ".lock").unlink(missing_ok=True)
            path.rmdir()


def _announce(folder: RunFolder, summary: dict[str, Any], here: Path, *, brief: bool) -> None:
    path = folder.path.resolve()
    place = str(path.relative_to(here) if path.is_relative_to(here) else path)
    outcome = _outcome(folder, summary)
    if brief:
        print(f"{place}: {outcome}")
        return
    print(outcome if summary["episodes"] else "Fitted a pessimistic policy to the log.")
    for broken in summary["broken_episodes"]:
        print("Episode {episode} was broken off; its {steps} steps are kept.".format(**broken))
    print(f"Saved in {place}, with policy.pt")
    if summary["episodes"]:
        print("See the curves with:", shlex.join([_tensorboard(here), "--logdir", place]))


def _outcome(folder: RunFolder, summary: dict[str, Any]) -> str:
    facts = [f"{summary['episodes']} episodes, {summary['env_steps']:,} steps"]
    if last := folder.read_episodes()[-10:]:
        mean = sum(row["return"] or 0.0 for row in last) / len(last)
        facts.append(f"mean return of the last {len(last)}: {mean:.4g}")
    regret = summary["cumulative_regret"]
    if regret is not None:
        facts.append(f"cumulative regret: {regret:.2f} ({summary['regret_kind']})")
    return "; ".join(facts)


def _tensorboard(here: Path) -> str:
    """The command for TensorBoard, which is not on the path if the environment is not active."""
    beside_python = Path(sys.executable).with_name("tensorboard")
    if shutil.which("tensorboard") or not beside_python.exists():
        return "tensorboard"
    return os.path.relpath(beside_python, here)
