"""A run's folder: who owns it, and its JSON files. Importing this does not import torch."""

import csv
import dataclasses
import hashlib
import io
import json
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Any

import filelock

from kgp_rl.errors import InputError
from kgp_rl.runs.config import RunConfig, run_config
from kgp_rl.runs.rows import complete_lines
from kgp_rl.storage.atomic import PathLike, replacing
from kgp_rl.storage.migrations import runs as migrations
from kgp_rl.storage.versions import FORMAT_VERSION, check_version, upgraded


@dataclasses.dataclass
class StoredRun:
    """The content of `config.json`."""

    config: RunConfig
    started_in: str
    """The working directory in which the run started."""
    data_sha256: str | None = None
    """The digest of the `data=` file. Without one, a log is taken unchecked."""
    log_from_checkpoint: bool = False
    """Whether the log's transitions come from `agent.pt`, as long as that can be read."""
    left_out: dict[str, Any] = dataclasses.field(default_factory=dict)
    """The options that were given and could have no effect. `config` has their defaults."""


class RunFolder:
    def __init__(self, path: PathLike) -> None:
        self.path = Path(path)
        self.config = self.path / "config.json"
        self.summary = self.path / "summary.json"
        self.episodes = self.path / "episodes.csv"
        self.transitions = self.path / "transitions.csv"
        self.policy = self.path / "policy.pt"
        self.agent = self.path / "agent.pt"
        self.data = self.path / "data.csv"
        self.plots = self.path / "plots"
        self.refusal = self.path / "refused.json"

    @property
    def files(self) -> list[Path]:
        """Those of a run's files that exist."""
        records = (self.config, self.summary, self.episodes, self.transitions)
        named = [path for path in (*records, self.data, self.policy, self.agent) if path.exists()]
        return named + sorted(self.path.glob("events.out.tfevents.*"))

    def locked(self) -> AbstractContextManager[Any]:
        """The system releases the lock when its process ends, however that happens."""
        lock = filelock.FileLock(self.path / ".lock")
        try:
            return lock.acquire(blocking=False)
        except filelock.Timeout:
            raise InputError(
                f"{self.path} is in use by another process. Let that end or, if there is none, as "
                f"after a crash on a network drive, delete {lock.lock_file}."
            ) from None

    def write_config(self, run: StoredRun) -> None:
        write_json(self.config, dataclasses.asdict(run))

    def write_refusal(self, overrides: list[str], cause: str) -> None:
        """For a job of a sweep that never became a run, so that a report can name it."""
        with suppress(OSError):
            self.path.mkdir(parents=True, exist_ok=True)
            write_json(self.refusal, {"overrides": overrides, "error": cause})

    def read_config(self) -> StoredRun:
        if not self.config.is_file():
            raise InputError(f"{self.path} is not a run: it has no config.json.")
        stored = upgraded(read_json(self.config), migrations.STEPS)
        try:
            return StoredRun(
                run_config(stored["config"]),
                stored["started_in"],
                stored["data_sha256"],
                stored["log_from_checkpoint"],
                stored.get("left_out", {}),
            )
        except (KeyError, InputError) as error:
            raise InputError(f"{self.config} is damaged: {error}") from None

    def log_source(self, run: StoredRun) -> Path:
        """The run's copy of its log or, if that is missing, the unchanged original."""
        has_copy = self.data.exists()
        source = self.data if has_copy else Path(str(run.config.data))
        if run.data_sha256:
            unchanged = source.exists() and digest(source) == run.data_sha256
        else:
            unchanged = has_copy or not self.transitions.exists()
        if not unchanged:
            fault = "has changed" if has_copy else "is missing"
            raise InputError(f"{self.data} {fault}. Restore the log that this run started from.")
        return source

    def read_summary(self) -> dict[str, Any]:
        return read_json(self.summary) if self.summary.exists() else {}

    def read_episodes(self) -> list[dict[str, float | None]]:
        """The complete rows of `episodes.csv`, with None for an empty cell."""
        reader = csv.DictReader(io.StringIO(complete_lines(self.episodes)))
        with suppress(ValueError, TypeError, KeyError, csv.Error):
            rows = [_as_numbers(row) for row in reader]
            in_order = [row["episode"] for row in rows] == list(range(len(rows)))
            if in_order and all(None not in (row["steps"], row["return"]) for row in rows):
                return rows
        raise InputError(f"{self.episodes} is damaged. Remove it, and resume will write it again.")


def mean_return(episodes: list[dict[str, Any]]) -> float | None:
    """Of rows of `episodes.csv`, if there are any."""
    return sum(row["return"] for row in episodes) / len(episodes) if episodes else None


def _as_numbers(row: dict[str, str]) -> dict[str, float | None]:
    return {key: None if text == "" else float(text) for key, text in row.items()}


def digest(path: PathLike) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def write_json(path: Path, content: dict[str, Any]) -> None:
    text = json.dumps({"format_version": FORMAT_VERSION, **content}, indent=2)
    with replacing(path) as file:
        file.write(text.encode() + b"\n")


def read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is damaged: {error}. Restore it from a copy.") from None
    check_version(content, path)
    return content
