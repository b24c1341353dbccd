"""Models and plans as tensors and plain data."""

import dataclasses
from typing import Any

import numpy as np
import torch

from kgp_rl.dynamics.chart import Chart
from kgp_rl.dynamics.clone import Clone
from kgp_rl.dynamics.endings import Endings
from kgp_rl.dynamics.likelihood import Fit
from kgp_rl.dynamics.model import Model
from kgp_rl.dynamics.pilot import Course
from kgp_rl.dynamics.plans import Plans
from kgp_rl.dynamics.record import Record
from kgp_rl.dynamics.regression import Hyperparameters, Output, Regression
from kgp_rl.dynamics.reward import LearnedReward
from kgp_rl.dynamics.trend import Terms, Trend

KINDS: dict[str, Any] = {
    "chart": Chart,
    "clone": Clone,
    "course": Course,
    "endings": Endings,
    "fit": Fit,
    "hyperparameters": Hyperparameters,
    "model": Model,
    "output": Output,
    "plans": Plans,
    "record": Record,
    "regression": Regression,
    "reward": LearnedReward,
    "terms": Terms,
    "trend": Trend,
}
"""The names, and the fields of these classes, are part of the file format."""


def pack(value: Any) -> Any:
    if dataclasses.is_dataclass(value):
        fields = {f.name: pack(getattr(value, f.name)) for f in dataclasses.fields(value)}
        return {"type": next(k for k, kind in KINDS.items() if kind is type(value)), **fields}
    if isinstance(value, np.ndarray):
        return torch.from_numpy(value.copy("K"))
    return [pack(item) for item in value] if isinstance(value, list) else value


def unpack(saved: Any) -> Any:
    if isinstance(saved, dict):
        return KINDS[saved["type"]](**{k: unpack(v) for k, v in saved.items() if k != "type"})
    if isinstance(saved, torch.Tensor):
        return saved.numpy().copy("K")
    return [unpack(item) for item in saved] if isinstance(saved, list) else saved
