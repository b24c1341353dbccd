"""Writing files whole or not at all."""

import glob
import os
import re
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

import psutil

PathLike = str | os.PathLike[str]


@contextmanager
def replacing(path: PathLike) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once it is complete and on the disk."""
    _remove_abandoned(os.fspath(path))
    partial = Path(f"{os.fspath(path)}.{os.getpid()}-{secrets.token_hex(4)}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
        sync_folder(partial.parent)
    finally:
        partial.unlink(missing_ok=True)


def _remove_abandoned(path: str) -> None:
    """Remove what processes have left that were killed while they wrote `path`."""
    for name in glob.glob(f"{glob.escape(path)}.*.partial"):
        ours = re.fullmatch(r"\.(\d+)-[0-9a-f]{8}\.partial", name[len(path) :])
        with suppress(OSError):
            if ours and not _is_being_written(name, int(ours[1])):
                os.remove(name)


def _is_being_written(name: str, writer: int) -> bool:
    """A process that is younger than the file has only been given the writer's number again."""
    try:
        process = psutil.Process(writer)
        # The start of a process is known only to a second.
        is_old_enough = process.create_time() < os.path.getmtime(name) + 1
        return is_old_enough and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error as error:
        return not isinstance(error, psutil.NoSuchProcess)


def sync_folder(folder: Path) -> None:
    """A new name survives a power cut only once its folder is on the disk too."""
    with suppress(OSError):  # Windows and some network drives cannot
        handle = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(handle)
        finally:
            os.close(handle)
