"""A policy as an ONNX file."""

import importlib.util
import json
import logging
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from kgp_rl.core.arrays import Indices
from kgp_rl.core.learner import Controller
from kgp_rl.core.storage import PathLike, replacing
from kgp_rl.core.transitions import Columns
from kgp_rl.core.view import View
from kgp_rl.errors import ExportWarning, InputError

ACCEPTABLE_COST = 1.15


def export(controller: Controller, view: View, repeat: int, path: PathLike) -> dict[str, Any]:
    """Write the file, and return what its metadata say."""
    if not all(map(importlib.util.find_spec, ("onnx", "onnxscript", "onnxruntime"))):
        raise InputError("Exporting needs the onnx extra: pip install 'kgp-rl[onnx]'.")
    with replacing(path) as file:
        module, facts = controller.as_module()
        columns = Columns(view.raw.observations, view.raw.actions)
        names = view.names(columns.names[columns.state], columns.names[columns.action])
        facts = {"usage": _usage(view, names, repeat, facts), "hold": repeat, **facts}
        facts |= {"history": view.history, "inputs": names}
        model = _translate(_Float32(module, view.columns), view.task.observations.size)
        model.doc_string = facts["usage"]
        for key, value in facts.items():
            model.metadata_props.add(key=key, value=json.dumps(value))
        file.write(model.SerializeToString())
    if facts.get("cost_ratio", 0) > ACCEPTABLE_COST:
        message = (
            f"The exported network costs {facts['cost_ratio']:.3g} times as much as the policy"
        )
        warnings.warn(f"{message}, in the model. Try it before you use it.", ExportWarning, 3)
    return facts


class _Float32(nn.Module):
    """It takes the `columns` that the module reads, in the user's order."""

    def __init__(self, module: nn.Module, columns: Indices) -> None:
        super().__init__()
        self.module, self._columns = module, columns.tolist()

    def forward(self, observation: Tensor) -> Tensor:
        if self._columns != sorted(self._columns):
            observation = observation[:, self._columns]
        return self.module(observation).float()


def _translate(module: nn.Module, size: int) -> Any:
    import onnxruntime
    from onnxruntime.capi.onnxruntime_pybind11_state import NotImplemented as MissingOperator

    try:
        with _quiet():
            program: Any = torch.onnx.export(
                module.eval(),
                (torch.zeros(3, size, dtype=torch.float32),),
                input_names=["observation"],
                output_names=["action"],
                dynamic_shapes=({0: "n"},),
                dynamo=True,
                verbose=False,
                custom_translation_table={
                    torch.ops.aten._cdist_forward.default: _distances,
                    torch.ops.aten.matmul.default: _product,
                },
            )
        model = program.model_proto
        onnxruntime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
    except (torch.onnx.OnnxExporterError, MissingOperator) as error:
        raise InputError(
            "This policy cannot be written as ONNX. The ntk kernel and a pessimistic novi need "
            "operations that ONNX Runtime lacks, and a kernel of your own must not branch on the "
            "values of its inputs. Use another kernel, or agent=auto."
        ) from error
    for node in model.graph.node:
        del node.metadata_props[:]  # tracebacks, with this machine's paths
    return model


def _distances(a: Any, b: Any, p: float, compute_mode: int | None) -> Any:
    """`torch.cdist`, which the exporter lacks."""
    op = importlib.import_module("onnxscript").opset18
    offsets = op.Sub(op.Unsqueeze(a, [-2]), op.Unsqueeze(b, [-3]))
    return op.Sqrt(op.ReduceSumSquare(offsets, [-1], keepdims=0))


def _product(a: Any, b: Any) -> Any:
    """Before 1.26, ONNX Runtime fuses a MatMul with a transpose or a factor, in float32 only."""
    op = importlib.import_module("onnxscript").opset18
    return op.Gemm(a, b) if len(a.shape) == len(b.shape) == 2 else op.MatMul(a, b)


@contextmanager
def _quiet() -> Iterator[None]:
    """The exporter remarks on its own internals, and on packages that it could use."""
    with ExitStack() as stack, warnings.catch_warnings(action="ignore"):
        for log in map(logging.getLogger, ("torch.onnx", "onnxscript")):
            stack.callback(log.setLevel, log.level)
            log.setLevel(logging.ERROR)
        yield


def _usage(view: View, names: list[str], repeat: int, facts: dict[str, Any]) -> str:
    actions = view.raw.actions
    lines = [
        f"'observation' is float32 (n, {len(names)}), in the plant's units: {', '.join(names)}.",
        f"'action' is float32 (n, {actions.size}).",
        "Call it at every step."
        if repeat == 1
        else f"Call it every {repeat} steps, from step 0, and hold the action in between.",
    ]
    if view.history:
        rest = view.state(np.zeros(view.raw.observations.size), None)[-actions.size :].tolist()
        lines.append(f"Before the first step, use the first observation and the action {rest}.")
    if "cost_ratio" in facts:
        gap = "of the time" if actions.discrete else "of their range, on average"
        lines.append(
            f"It is a network that imitates the planner. In the model its actions differ "
            f"{facts['action_gap']:.1%} {gap}, and its cost is {facts['cost_ratio']:.3f} times "
            "the planner's."
        )
    return "\n".join(lines)
