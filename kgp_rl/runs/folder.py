"""A run's folder: who owns it, and its JSON files. Importing this does not import torch."""

import csv
import dataclasses
import hashlib
import io
import json
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import filelock

from kgp_rl.errors import InputError
from kgp_rl.runs.config import RunConfig, run_config
from kgp_rl.storage.atomic import FORMAT_VERSION, PathLike, check_version, replacing, sync_folder

SYNC_SECONDS = 0.05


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

    @property
    def files(self) -> list[Path]:
        """Those of a run's files that exist."""
        records = (self.config, self.summary, self.episodes, self.transitions)
        named = [path for path in (*records, self.data, self.policy, self.agent) if path.exists()]
        return named + sorted(self.path.glob("events.out.tfevents.*"))

    @contextmanager
    def locked(self) -> Iterator[None]:
        """The system releases the lock when its process ends, however that happens."""
        lock = filelock.FileLock(self.path / ".lock")
        try:
            lock.acquire(blocking=False)
        except filelock.Timeout:
            raise InputError(
                f"{self.path} is in use by another process. Let that end or, if there is none, as "
                f"after a crash on a network drive, delete {lock.lock_file}."
            ) from None
        try:
            yield
        finally:
            lock.release()

    def write_config(self, config: RunConfig, started_in: str, log: str | None) -> None:
        """`log` is the digest of the `data=` file."""
        content = {"started_in": started_in, "data_sha256": log}
        write_json(self.config, content | {"config": dataclasses.asdict(config)})

    def log_digest(self) -> str | None:
        """None without a log, and for a run from before format 3."""
        return read_json(self.config).get("data_sha256")

    def log_source(self, original: str) -> Path:
        """The run's copy of its log or, if that is missing, the unchanged `original`."""
        expected = self.log_digest()
        source = self.data if self.data.exists() else Path(original)
        if expected and source.exists() and digest(source) == expected:
            return source
        if not expected and (source == self.data or not self.transitions.exists()):
            return source
        fault = "has changed" if source == self.data else "is missing"
        raise InputError(f"{self.data} {fault}. Restore the log that this run started from.")

    def read_config(self) -> tuple[RunConfig, str]:
        """The run's options, and the working directory in which it started."""
        if not self.config.is_file():
            raise InputError(f"{self.path} is not a run: it has no config.json.")
        stored = read_json(self.config)
        try:
            return run_config(stored["config"]), stored["started_in"]
        except (KeyError, InputError) as error:
            raise InputError(f"{self.config} is damaged: {error}") from None

    def format_version(self) -> int:
        return read_json(self.config)["format_version"]

    def read_summary(self) -> dict[str, Any]:
        return read_json(self.summary) if self.summary.exists() else {}

    def read_episodes(self) -> list[dict[str, float | None]]:
        """The complete rows of `episodes.csv`, with None for an empty cell."""
        reader = csv.DictReader(io.StringIO(complete_lines(self.episodes)))
        try:
            rows = [
                {key: float(text) if text != "" else None for key, text in row.items()}
                for row in reader
            ]
            if all(
                row["episode"] == i and None not in (row["steps"], row["return"])
                for i, row in enumerate(rows)
            ):
                return rows
        except (ValueError, TypeError, KeyError, csv.Error):
            pass
        raise InputError(f"{self.episodes} is damaged. Remove it, and resume will write it again.")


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


def complete_lines(path: Path) -> str:
    """The file without a last line that a crash or a full disk has cut short."""
    return _complete(path).decode(errors="replace")


def _complete(path: Path) -> bytes:
    content = path.read_bytes() if path.exists() else b""
    return content[: content.rfind(b"\n") + 1]


class RowWriter:
    """Appends rows to a CSV file, handing each to the system at once.

    Rows are also forced to the disk, at most every 50 ms: on a rig, that is each one.
    """

    def __init__(self, path: Path, header: Sequence[str]) -> None:
        self._path = path
        size = len(_complete(path))
        self._synced = time.monotonic()
        self.width = len(next(csv.reader(io.StringIO(complete_lines(path))), header))
        self._file = path.open("a", encoding="utf-8", newline="")
        self._file.truncate(size)
        self._writer = csv.writer(self._file, lineterminator="\n")
        if not size:
            self.write(header)
            sync_folder(path.parent)

    def write(self, cells: Sequence[Any]) -> None:
        self._writer.writerow(cells)
        self._file.flush()
        if time.monotonic() - self._synced > SYNC_SECONDS:
            self.sync()

    def widen(self, header: Sequence[str], place: int) -> None:
        """Write the file anew under a longer header, with zeros at `place` in the rows so far."""
        text = io.StringIO()
        zeros = [0] * (len(header) - self.width)
        rows = list(csv.reader(io.StringIO(complete_lines(self._path))))[1:]
        wider = ([*row[:place], *zeros, *row[place:]] for row in rows)
        csv.writer(text, lineterminator="\n").writerows([header, *wider])
        self.close()
        with replacing(self._path) as file:
            file.write(text.getvalue().encode())
        self.__init__(self._path, header)  # type: ignore[misc]

    def sync(self) -> None:
        os.fsync(self._file.fileno())
        self._synced = time.monotonic()

    def close(self) -> None:
        self._file.close()
