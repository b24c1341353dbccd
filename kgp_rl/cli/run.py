"""`kgp-rl`: one run, a sweep, or the continuation of a run."""

import math
import os
import secrets
import shlex
import shutil
import sys
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from pathlib import Path
from typing import Any

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.experimental.callback import Callback
from hydra.types import RunMode
from omegaconf import DictConfig

from kgp_rl.cli.common import describe, short_errors, short_notices
from kgp_rl.cli.jobs import resume_words, start_job, to_resume, typed_in_job
from kgp_rl.cli.schema import CONFIGS, register_defaults
from kgp_rl.cli.words import readable, sweep_words, swept_keys
from kgp_rl.runs.folder import RunFolder, mean_return
from kgp_rl.runs.signals import stopping_in_order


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
    swept = swept_keys(words)

    def task(options: DictConfig) -> float:
        return _job(options, swept)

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


def _job(options: DictConfig, swept: tuple[str, ...]) -> float:
    """One run, perhaps in a launcher's worker. It returns what a sweeper should minimise."""
    short_notices()
    job: Any = HydraConfig.get()
    folder = RunFolder(job.runtime.output_dir)
    sweep = job.mode != RunMode.RUN
    here = job.runtime.cwd
    try:
        with _variable("HYDRA_FULL_ERROR", None):  # a simulator's processes must not inherit it
            summary = start_job(options, folder, typed_in_job(swept), started_in=here, sweep=sweep)
    except Exception as error:
        if sweep and not folder.files:
            cause = describe(error).removeprefix("Error: ").splitlines()[0]
            folder.write_refusal(list(job.overrides.task), cause)
        raise
    _announce(folder, summary, Path(here), brief=sweep)
    if summary["cumulative_regret"] is not None:
        return summary["cumulative_regret"]
    earned = mean_return(folder.read_episodes())
    return math.nan if earned is None else -earned


def _resume(words: list[str]) -> None:
    folder, given = to_resume(words)
    if (folder.path / "multirun.yaml").exists() and not folder.config.exists():
        words, started_in = sweep_words(folder.path, given)
        with chdir(started_in if os.path.isdir(started_in) else "."):
            return _through_hydra(words)
    _announce(*resume_words(words), Path.cwd(), brief=False)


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
        facts.append(f"mean return of the last {len(last)}: {mean_return(last):.4g}")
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
