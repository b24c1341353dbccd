"""Saved agents, policies and models: tensors and plain data, never code."""

import dataclasses
import io
import zipfile
from enum import IntEnum
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils.serialization import config

from kgp_rl.core.tracking import Tracking
from kgp_rl.errors import InputError
from kgp_rl.storage.atomic import PathLike, replacing
from kgp_rl.storage.migrations import agents, policies
from kgp_rl.storage.versions import FORMAT_VERSION, Steps, check_version, upgraded
from kgp_rl.utils.modes import in_default_modes

torch_files: Any = config
SETTINGS = {
    "save.compute_crc32": True,
    "save.storage_alignment": 64,
    "load.mmap": False,
    "load.calculate_storage_offsets": False,
}
"""Torch's defaults, which a user's program may have changed for files of its own."""

MIGRATIONS: dict[str, Steps] = {"agent": agents.STEPS, "policy": policies.STEPS, "model": {}}
"""For each kind of file."""


def write(path: PathLike, kind: str, content: dict[str, Any]) -> None:
    # torch would report a full disk as a RuntimeError, so the bytes are written here.
    written = encoded(kind, content)
    with replacing(path) as file:
        file.write(written)


def read(path: PathLike, kind: str, fix: str = "Restore it from a copy.") -> dict[str, Any]:
    return decoded(Path(path).read_bytes(), path, kind, fix)


def encoded(kind: str, content: dict[str, Any]) -> memoryview:
    buffer = io.BytesIO()
    with torch_files.patch(SETTINGS):
        torch.save({"format_version": FORMAT_VERSION, "kind": kind, **plain(content, kind)}, buffer)
    return buffer.getbuffer()


@in_default_modes
def decoded(written: bytes, name: PathLike, kind: str, fix: str = "") -> dict[str, Any]:
    """The content of a saved file, in today's format. `fix` is the advice if it is damaged."""
    try:
        _check_archive(written)
        with torch_files.patch(SETTINGS):
            content = torch.load(io.BytesIO(written), map_location="cpu", weights_only=True)
    except MemoryError:
        raise
    except Exception as error:  # damage shows as almost any error of the two readers
        raise InputError(f"{name} is damaged, or is not a saved {kind}. {fix}") from error
    check_version(content, name)
    if content.get("kind") != kind:
        raise InputError(f"{name} holds a saved {content.get('kind')}, not a saved {kind}.")
    return upgraded(content, MIGRATIONS[kind])


def _check_archive(written: bytes) -> None:
    """A torch file is a zip archive, whose checksums torch itself does not look at."""
    with zipfile.ZipFile(io.BytesIO(written)) as archive:
        entries = archive.infolist()
        # torch would read an entry that is marked as a folder as whatever is in memory.
        has_folders = any(entry.external_attr for entry in entries)
        # Earlier releases wrote no checksums if the user had switched torch's off.
        has_checksums = any(entry.CRC for entry in entries)
        if has_folders or (has_checksums and archive.testzip()):
            raise zipfile.BadZipFile


def plain(value: Any, name: str) -> Any:
    """`value` with its tensors on the CPU, or an error if reading it back would need code."""
    if isinstance(value, torch.Tensor):
        # A tensor that stays the same object is stored once, however often it is met.
        is_plain = type(value) is torch.Tensor and not value.requires_grad
        return (value if is_plain else value.detach()).cpu()
    if isinstance(value, dict):
        return {plain(k, name): plain(v, f"{name}[{k!r}]") for k, v in value.items()}
    if type(value) in (list, tuple):
        return type(value)(plain(v, name) for v in value)
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, str):
        return str.__str__(value)  # a subclass, such as a StrEnum, would need its code
    if isinstance(value, IntEnum):
        return int(value)
    if value is None or type(value) in (bool, int, float):
        return value
    raise InputError(
        f"{name} is a {type(value).__name__}, and only tensors and plain data can be saved. "
        "Convert it, for example with torch.tensor."
    )


def stored_function(function: Any) -> Any:
    """What a file holds in place of a user's function or class, since code is never saved."""
    if isinstance(function, Tracking):
        return dataclasses.asdict(function)
    return None if function is None else {"own": "callable"}
