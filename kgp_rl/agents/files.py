"""Saved agents and policies: tensors and plain data, never code."""

import copy
import io
import pickle
import zipfile
from typing import Any

import torch
from gpytorch.kernels import Kernel

from kgp_rl.errors import InputError
from kgp_rl.kernels.covariance import as_float64
from kgp_rl.storage import FORMAT_VERSION, PathLike, check_version, replacing


def write(path: PathLike, kind: str, content: dict[str, Any]) -> None:
    # torch would report a full disk as a RuntimeError, so the bytes are written here.
    buffer = io.BytesIO()
    torch.save({"format_version": FORMAT_VERSION, "kind": kind, **content}, buffer)
    with replacing(path) as file:
        file.write(buffer.getbuffer())


def read(path: PathLike, kind: str, fix: str = "Restore it from a copy.") -> dict[str, Any]:
    """The content of a saved file, whose checksums torch itself would not look at."""
    try:
        with zipfile.ZipFile(path) as archive:
            if archive.testzip():
                raise zipfile.BadZipFile
        content = torch.load(path, map_location="cpu", weights_only=True)
    except (zipfile.BadZipFile, pickle.UnpicklingError, RuntimeError, EOFError) as error:
        raise InputError(f"{path} is damaged, or is not a saved {kind}. {fix}") from error
    check_version(content, path)
    if content.get("kind") != kind:
        raise InputError(f"{path} holds a saved {content.get('kind')}, not a saved {kind}.")
    return content


def stored_kernel(kernel: Kernel) -> dict[str, Any]:
    """What is kept of a user's kernel: its hyperparameters."""
    state = {name: tensor.cpu() for name, tensor in kernel.state_dict().items()}
    return {"own": type(kernel).__name__, "state": state}


def restored_kernel(stored: dict[str, Any], given: Kernel | None, argument: str) -> Kernel:
    """A copy of `given` with the stored hyperparameters."""
    fix = f"It was saved with a kernel of your own, a {stored['own']}. Pass one as {argument}=."
    if given is None or type(given).__name__ != stored["own"]:
        raise InputError(fix)
    kernel = as_float64(copy.deepcopy(given))
    try:
        kernel.load_state_dict(stored["state"])
    except RuntimeError as error:
        raise InputError(f"{fix} This one has other parameters.") from error
    return kernel
