"""Writing files whole or not at all, and the version that each one carries."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from kgp_rl.errors import InputError, NewerFormatError

FORMAT_VERSION = 3

PathLike = str | os.PathLike[str]


@contextmanager
def replacing(path: PathLike) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once it is complete and on the disk."""
    partial = Path(f"{os.fspath(path)}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def check_version(data: Any, path: PathLike) -> None:
    version = data.get("format_version") if isinstance(data, dict) else None
    if type(version) is not int or version < 1:
        raise InputError(f"{path} is damaged, or not from kgp-rl: it has no format_version.")
    if version > FORMAT_VERSION:
        raise NewerFormatError(
            f"{path} has format_version {version}, and this release reads up to {FORMAT_VERSION}. "
            "Upgrade kgp-rl."
        )
