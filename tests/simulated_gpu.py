"""A stand-in for CUDA: tensors stay on the host, but mixing the two "devices" is an error.

It does not see inside `backward`, and says nothing about speed or about CUDA's own numerics.
"""

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

CUDA = torch.device("cuda", 0)
CPU = torch.device("cpu")
MAY_MIX = {"__getitem__", "__setitem__", "copy_", "_has_compatible_shallow_copy_type", "__set__"}


def on_gpu(tensor):
    return tensor.layout == torch.strided and getattr(tensor.untyped_storage(), "on_gpu", False)


def placed(tensor, gpu, given=()):
    if any(x.layout != torch.strided for x in (tensor, *given)):
        return tensor
    if any(tensor.untyped_storage() is x.untyped_storage() and on_gpu(x) != gpu for x in given):
        tensor = tensor.clone()
    if gpu and not on_gpu(tensor) and not tensor.untyped_storage().resizable():
        tensor = tensor.clone()  # it shares NumPy's memory
    tensor.untyped_storage().on_gpu = gpu
    return tensor


class SimulatedGpu(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), function.__name__
        given = [x for x in tree_leaves((args, kwargs)) if isinstance(x, Tensor)]
        gpu = any(map(on_gpu, given))
        if name == "__deepcopy__":
            return placed(function(*args), on_gpu(args[0]))
        if name == "__get__":
            known = {"device": CUDA if gpu else CPU, "is_cpu": not gpu, "is_cuda": gpu}
            if function.__self__.__name__ in known:
                return known[function.__self__.__name__]
        elif name == "_parse_to":
            return function(*args, **kwargs)
        elif name in ("numpy", "__array__") and gpu and not kwargs.get("force"):
            raise TypeError("A tensor on the GPU cannot become a NumPy array.")
        elif name == "cpu":
            gpu = False
        elif name == "to" and any(isinstance(x, Tensor | str | torch.device) for x in args[1:]):
            where = next(x for x in args[1:] if isinstance(x, Tensor | str | torch.device))
            gpu = on_gpu(where) if isinstance(where, Tensor) else "cuda" in str(where)
            args = [CPU if isinstance(x, str | torch.device) else x for x in args]
        elif kwargs.get("device") is not None:
            gpu, kwargs["device"] = "cuda" in str(kwargs["device"]), CPU
        elif name.startswith("new_") or name.endswith("_as"):
            gpu = on_gpu(args[0])
        elif name == "__getitem__" and gpu and not on_gpu(args[0]):
            raise RuntimeError("A tensor on the CPU is indexed by one on the GPU.")
        elif gpu and name not in MAY_MIX and any(x.ndim and not on_gpu(x) for x in given):
            raise RuntimeError(f"{name} got tensors on two devices.")
        result = function(*args, **kwargs)
        if isinstance(result, Tensor):
            return result if name == "copy_" else placed(result, gpu, given)
        for tensor in result if isinstance(result, tuple | list) and name != "tolist" else ():
            if isinstance(tensor, Tensor):
                tensor.untyped_storage().on_gpu = gpu
        return result
