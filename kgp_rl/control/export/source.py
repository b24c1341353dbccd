"""A declared policy as C: `c/` has the code, and this adds the numbers and the manual."""

import json
import math
import re
import textwrap
from importlib.resources import files
from pathlib import Path
from string import Template
from typing import Any

import numpy as np

from kgp_rl.control.export.tables import Tables
from kgp_rl.core.status import Status
from kgp_rl.data.view import View
from kgp_rl.storage.atomic import replacing

PARTS = "algebra", "model", "sensing", "quadratic", "plan", "step"


def write_c(tables: Tables, view: View, origin: dict[str, Any], path: Path) -> dict[str, Any]:
    """Write `path` and its header, and return what the header says.

    The source repeats the header, so that it need not name a file.
    """
    name = re.sub(r"[^A-Za-z0-9]+", "_", path.stem).strip("_")
    name = name if name[:1].isalpha() else f"loop_{name}".rstrip("_")
    words = tables.values | {"name": name, "NAME": name.upper()}
    flags = (flag for flag in Status if flag != Status.LATE)
    words["statuses"] = "\n".join(f"#define {name.upper()}_{x.name} {x.value}" for x in flags)
    seconds = origin["seconds"]
    size = memory_size(tables.values)
    words["sampling"] = f"#define {name.upper()}_SECONDS {float(seconds)!r}\n" if seconds else ""
    usage = _usage(tables, view, origin, name, size)
    words["usage"] = "\n".join(f" * {line}".rstrip() for line in usage.splitlines())
    header = _text("header.h", words)
    control = [_text(f"{part}.c", words) for part in PARTS]
    source = [header, "#include <math.h>\n", f"typedef {name}_memory workspace;\n", _data(tables)]
    with replacing(path) as first, replacing(path.with_suffix(".h")) as second:
        first.write("\n".join(source + control).encode("ascii"))
        second.write(header.encode("ascii"))
    facts = {"usage": usage, "prefix": name, "ahead": tables.values["DEPTH"], "memory": size}
    return facts | {"range": origin["ranges"], "seconds": seconds}


def memory_size(values: dict[str, Any]) -> int:
    """A bound on the bytes of the header's struct: its matrices, and ample room for the rest."""
    moves = values["MOVES"]
    active = values["MOST_ACTIVE"] + 1
    steps = values["DEPTH"] + 1
    rows = moves + active + steps * (values["OUTPUTS"] + values["LIMITS"])
    rest = 3 * values["INPUTS"] + 2 * values["MOST_POINTS"] + values["MOST_SIGNALS"] + 5 * active
    rest += 12 * moves + (values["BLOCK"] + values["OUTPUTS"]) * (
        2 * steps + values["ACTIONS"] + 12
    )
    return 8 * (rows * moves + active**2 + rest + 16)


def _text(part: str, words: dict[str, Any]) -> str:
    return Template((files(__package__) / "c" / part).read_text("ascii")).substitute(words)


def _usage(tables: Tables, view: View, origin: dict[str, Any], name: str, size: int) -> str:
    task = view.raw
    names = list(map(_quoted, origin["names"]))
    ranges = origin["ranges"]
    assert task.tracking
    step = f"every {origin['seconds']:g} s" if origin["seconds"] else "that of its training steps"
    lines = [f"Call {name}_step once for each sample. The sampling time is {step}.", ""]
    for j in range(count := task.observations.size):
        notes = [f"data from {ranges[0][j]:.6g} to {ranges[1][j]:.6g}"] if ranges else []
        for k in (k for k, sensor in enumerate(task.tracking.sensors) if sensor == j):
            given = task.tracking.setpoints
            targets = task.tracking.targets
            notes.append(f"follows observation[{given[k]}]" if given else f"held at {targets[k]:g}")
        low, high = task.limits.get(j, (None, None))
        pairs = ("at least", low), ("at most", high)
        notes += [f"{side} {bound:g}" for side, bound in pairs if bound is not None]
        if j in task.exogenous:
            notes.append(f"column {task.exogenous.index(j)} of a forecast")
        lines.append(f"observation[{j}]  {names[j]}: {', '.join(notes)}")
    for a, (low, high) in enumerate(zip(task.actions.low, task.actions.high, strict=True)):
        rate = task.rates[a] if task.rates else math.inf
        pace = f", by at most {rate:g} in a step" if rate < math.inf else ""
        lines.append(f"action[{a}]  {names[count + a]}: from {low:g} to {high:g}{pace}")
    numbers = 8 * len(tables.processes.numbers)
    lines += [
        "",
        f"A {name}_memory takes at most {size:,} bytes, and the model about {numbers:,} of",
        "read-only data. Do not compile it with -ffast-math, which cannot see a NaN.",
    ]
    if task.baseline:
        lines.append("The baseline is not in it. Where it hands back, it holds: run yours then.")
    return "\n".join(lines)


def _quoted(text: str) -> str:
    """In ASCII, and with nothing that could end a comment or form a trigraph."""
    return json.dumps(text).replace("*", r"\u002a").replace("?", r"\u003f")


def _data(tables: Tables) -> str:
    processes = tables.processes
    lines = []
    arrays: dict[str, Any] = {"NUMBERS": processes.numbers, "PLACES": processes.places}
    for name, value in tables.values.items():
        if np.ndim(value):
            arrays[name] = value
        else:
            lines.append(f"#define {name} {_number(value)}")
    first = processes.records[0]
    fields = " ".join(f"{_kind(value)} {name};" for name, value in first.items())
    records = ",\n".join(
        f"    {{{', '.join(map(_number, x.values()))}}}" for x in processes.records
    )
    lines += ["", f"typedef struct {{\n{_wrapped(fields)}\n}} process;"]
    lines.append(f"static const process PROCESSES[] = {{\n{records}\n}};")
    for name, values in reversed(arrays.items()):
        numbers = list(map(_number, np.ravel(values).tolist()))
        rows = ",\n    ".join(", ".join(numbers[i : i + 4]) for i in range(0, len(numbers), 4))
        lines.append(f"static const {_kind(values)} {name}[] = {{\n    {rows}\n}};")
    return "\n".join(lines) + "\n"


def _wrapped(text: str) -> str:
    return textwrap.fill(text, 100, initial_indent="    ", subsequent_indent="    ")


def _kind(value: Any) -> str:
    return "double" if np.asarray(value).dtype.kind == "f" else "int"


def _number(value: Any) -> str:
    if isinstance(value, float):
        return repr(float(value)).replace("inf", "INFINITY")
    return str(int(value))
