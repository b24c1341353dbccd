"""The options for reading a log. Importing this does not import torch or pandas."""

from dataclasses import dataclass
from typing import Any

from kgp_rl.utils.options import option

TIME_UNITS = {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1, "min": 60, "h": 3600, "d": 86400}


@dataclass
class LogConfig:
    """The user's names for the columns of a historian's export, and how to read its times."""

    observations: Any = None
    actions: Any = None
    time: Any = None
    time_format: str | None = None
    time_unit: str | None = option(None, choices=TIME_UNITS)
    sampling: float | None = option(None, above=0)
    same_row: bool | None = None
    quality: Any = None
    value: Any = None
    encoding: str | None = None
    sheet: str | None = None
