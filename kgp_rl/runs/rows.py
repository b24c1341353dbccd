"""CSV files that grow row by row, and that a crash may cut short at any byte."""

import csv
import io
import os
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from kgp_rl.storage.atomic import replacing, sync_folder

SYNC_SECONDS = 0.05
"""Rows are forced to the disk at most this often: every row of a rig, and few of a simulation."""


def complete_lines(path: Path) -> str:
    """The file without a last line that a crash or a full disk has cut short."""
    return _complete_bytes(path).decode(errors="replace")


def _complete_bytes(path: Path) -> bytes:
    content = path.read_bytes() if path.exists() else b""
    return content[: content.rfind(b"\n") + 1]


class RowWriter:
    """Appends rows to a CSV file, and hands each to the operating system at once."""

    def __init__(self, path: Path, header: list[str]) -> None:
        """`header` is for a new file. One that exists keeps its own."""
        self._path = path
        self.header = next(csv.reader(io.StringIO(complete_lines(path))), header)
        self._open()

    def _open(self) -> None:
        size = len(_complete_bytes(self._path))
        self._synced_at = time.monotonic()
        self._file = self._path.open("a", encoding="utf-8", newline="")
        self._file.truncate(size)
        self._writer = csv.writer(self._file, lineterminator="\n")
        if not size:
            self.write(self.header)
            sync_folder(self._path.parent)

    def write(self, cells: Sequence[Any]) -> None:
        self._writer.writerow(cells)
        self._file.flush()
        if time.monotonic() - self._synced_at > SYNC_SECONDS:
            self.sync()

    def widen(self, header: list[str], place: int) -> None:
        """Write the file anew under a longer header, with zeros at `place` in the rows so far."""
        zeros = [0] * (len(header) - len(self.header))
        rows = list(csv.reader(io.StringIO(complete_lines(self._path))))[1:]
        wider = [[*row[:place], *zeros, *row[place:]] for row in rows]
        text = io.StringIO()
        csv.writer(text, lineterminator="\n").writerows([header, *wider])
        self.close()
        with replacing(self._path) as file:
            file.write(text.getvalue().encode())
        self.header = header
        self._open()

    def sync(self) -> None:
        os.fsync(self._file.fileno())
        self._synced_at = time.monotonic()

    def close(self) -> None:
        self._file.close()
