"""A user's kernel in a file: its hyperparameters, without its class."""

import copy
from typing import Any

import torch
from gpytorch.kernels import Kernel

from kgp_rl.errors import InputError
from kgp_rl.gp.kernels.copies import as_float64, initialised


def stored_kernel(kernel: Kernel) -> dict[str, Any]:
    """The name of the kernel's class, and its `state_dict` on the CPU."""
    state = {name: tensor.cpu() for name, tensor in kernel.state_dict().items()}
    return {"own": type(kernel).__name__, "state": state}


def restored_kernel(
    stored: dict[str, Any], given: Kernel | None, argument: str, size: int
) -> Kernel:
    """A copy of `given`, for inputs of `size` numbers, with the stored hyperparameters.

    `argument` is the keyword by which the user passes the kernel, for the error message.
    """
    fix = f"It was saved with a kernel of your own, a {stored['own']}. Pass one as {argument}=."
    if given is None or type(given).__name__ != stored["own"]:
        raise InputError(fix)
    with torch.random.fork_rng([]):
        kernel = initialised(as_float64(copy.deepcopy(given)), torch.zeros(size).double())
    try:
        kernel.load_state_dict(stored["state"])
    except RuntimeError as error:
        raise InputError(f"{fix} This one has other parameters.") from error
    return kernel
