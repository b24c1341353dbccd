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
from kgp_rl.data.view import View
from kgp_rl.errors import ExportWarning, InputError
from kgp_rl.storage.atomic import PathLike, replacing

ACCEPTABLE_COST = 1.15
"""An exported network that costs more than this multiple of its planner's cost gets a warning."""


def export(
    controller: Controller, view: View, repeat: int, origin: dict[str, Any], path: PathLike
) -> dict[str, Any]:
    """Write the file, and return what its metadata say."""
    if not all(map(importlib.util.find_spec, ("onnx", "onnxscript", "onnxruntime"))):
        raise InputError("Exporting needs the onnx extra: pip install 'kgp-rl[onnx]'.")
    with replacing(path) as file:
        module, measured = controller.as_module()
        facts = _facts(measured, view, repeat, origin)
        model = _translate(_Float32(module, view.columns), view.task.observations.size)
        model.doc_string = facts["usage"]
        for key, value in facts.items():
            model.metadata_props.add(key=key, value=json.dumps(value))
        file.write(model.SerializeToString())
    for message in _shortcomings(facts):
        warnings.warn(message, ExportWarning, 3)
    return facts


def _facts(
    measured: dict[str, Any], view: View, repeat: int, origin: dict[str, Any]
) -> dict[str, Any]:
    """The file's metadata. `measured` is what the controller says of its module."""
    size = view.raw.observations.size
    names = view.names(origin["names"][:size], origin["names"][size:])
    facts = measured | {"range": origin["ranges"]}
    if trained_in := facts.pop("trained_in", None):
        in_users_order = view.columns.argsort()[:size]
        facts["range"] = np.array(trained_in)[:, in_users_order].tolist()
    usage = _usage(view, names, repeat, facts)
    return {"usage": usage, "hold": repeat, **facts, "history": view.history, "inputs": names}


def _shortcomings(facts: dict[str, Any]) -> Iterator[str]:
    """Where a network that imitates a planner does worse than it."""
    if facts.get("cost_ratio", 0) > ACCEPTABLE_COST:
        yield (
            f"The exported network costs {facts['cost_ratio']:.3g} times as much as the policy, "
            "in the model. Try it before you use it."
        )
    if facts.get("least_margin", 0) < min(facts.get("planners_least_margin", 0), 0):
        yield (
            f"The exported network passes a limit by {-facts['least_margin']:.3g} in the model. "
            "Declare the problem, and export it as C."
        )


class _Float32(nn.Module):
    """The module with the file's interface: float32, the user's order of columns, NaN for NaN."""

    def __init__(self, module: nn.Module, columns: Indices) -> None:
        super().__init__()
        self.module = module
        self._columns = columns.tolist()

    def forward(self, observation: Tensor) -> Tensor:
        if self._columns != sorted(self._columns):
            observation = observation[:, self._columns]
        known = observation.isfinite()
        actions = self.module(torch.where(known, observation, 0.0)).float()
        return torch.where(known.all(1, keepdim=True), actions, torch.nan)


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
    ]
    if repeat == 1:
        lines.append("Call it at every step.")
    else:
        lines.append(f"Call it every {repeat} steps, from step 0, and hold the action in between.")
    if view.history:
        first_state = view.state(np.zeros(view.raw.observations.size), None)
        at_rest = first_state[-actions.size :].tolist()
        lines.append(f"Before the first step, use the first observation and the action {at_rest}.")
    if facts["range"]:
        spans = zip(names, *facts["range"], strict=False)
        said = ", ".join(f"{name} from {low:.6g} to {high:.6g}" for name, low, high in spans)
        lines.append(f"It was trained on {said}, and says nothing if it is used beyond.")
    lines.append("A row with a NaN or an infinity gets NaN actions. Keep the last action then.")
    if "cost_ratio" in facts:
        gap = "of the time" if actions.discrete else "of their range, on average"
        lines.append(
            f"It is a network that imitates the planner. In the model its actions differ "
            f"{facts['action_gap']:.1%} {gap}, and its cost is {facts['cost_ratio']:.3f} times "
            "the planner's."
        )
    if "least_margin" in facts:
        lines.append(
            f"It does not check limits. In the model its least margin to them is "
            f"{facts['least_margin']:.3g}, and the planner's {facts['planners_least_margin']:.3g}."
        )
    if "rate_ratio" in facts:
        lines.append(
            f"It does not keep rates, and moved by up to {facts['rate_ratio']:.3g} of them."
        )
    return "\n".join(lines)
