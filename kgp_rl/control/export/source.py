"""A declared policy as C: `c/` has the program, and this adds the numbers and the usage."""

import json
import math
import re
from importlib.resources import files
from pathlib import Path
from string import Template
from typing import Any

import numpy as np

from kgp_rl.control.export.processes import Process
from kgp_rl.control.export.tables import Tables, Values
from kgp_rl.core.status import Status
from kgp_rl.core.task import Task
from kgp_rl.data.view import View
from kgp_rl.storage.atomic import replacing

PARTS = (
    "algebra",
    "model",
    "adaptation",
    "monitor",
    "estimator",
    "quadratic",
    "linearise",
    "cost",
    "plan",
    "safe_state",
    "guard",
    "step",
)
"""The files of `c/`, each of which needs only those before it. The public names start with the
exported file's, which can be any, so no other name may end as they do: in `_step`, for example."""

NO_FAST_MATH = """\
#if defined __FAST_MATH__ || (defined __FINITE_MATH_ONLY__ && __FINITE_MATH_ONLY__)
#error "-ffast-math and -Ofast remove the tests for NaN. Add -fno-fast-math for this file."
#endif
"""


def write_c(tables: Tables, view: View, origin: dict[str, Any], path: Path) -> dict[str, Any]:
    """Write `path` and its header, and return what the header says.

    `origin` has the `names` and the `ranges` of the data's columns, and a step's `seconds`. The
    source repeats the header, so that it need not name a file.
    """
    name = _identifier(path.stem)
    size = memory_size(tables.values)
    usage = _usage(tables, view.raw, origin, name, size)
    words = tables.values | _header_words(name, usage, origin["seconds"])
    header = _template("header.h", words)
    program = [_template(f"{part}.c", words) for part in PARTS]
    source = "\n".join(
        [header, "#include <math.h>\n", NO_FAST_MATH, _definitions(tables), *program]
    )
    with replacing(path) as source_file, replacing(path.with_suffix(".h")) as header_file:
        source_file.write(source.encode("ascii"))
        header_file.write(header.encode("ascii"))
    return {
        "usage": usage,
        "prefix": name,
        "ahead": tables.values["DEPTH"],
        "memory": size,
        "range": origin["ranges"],
        "seconds": origin["seconds"],
    }


def memory_size(values: Values) -> int:
    """A bound on the bytes of the header's struct: its matrices, and ample room for the rest."""
    moves = values["MOVES"]
    active = values["MOST_ACTIVE"] + 1
    steps = values["DEPTH"] + 1
    rows = moves + active + steps * (values["OUTPUTS"] + values["LIMITS"])
    trial = values["SHIFTS"] * values["ACTIONS"] + values["OUTPUTS"]
    matrices = (rows + values["FEEDBACK_ROWS"]) * moves + active**2
    of_trial = trial * (trial + values["OUTPUTS"] + 5)
    of_model = (
        7 * values["INPUTS"]
        + 3 * values["FEATURES"]
        + 2 * values["MOST_POINTS"]
        + values["MOST_SIGNALS"]
    )
    of_solver = 5 * active + 18 * moves
    of_signals = (values["BLOCK"] + values["OUTPUTS"]) * (4 * steps + values["ACTIONS"] + 12)
    of_settings = 2 * (values["LIMITS"] + values["TRACKED"] + values["ACTIONS"] + 2)
    return 8 * (matrices + of_settings + of_trial + of_model + of_solver + of_signals + 16)


def _identifier(stem: str) -> str:
    """A file's name as the prefix of C names."""
    name = re.sub(r"[^A-Za-z0-9]+", "_", stem).strip("_")
    return name if name[:1].isalpha() else f"loop_{name}".rstrip("_")


def _header_words(name: str, usage: str, seconds: float | None) -> dict[str, str]:
    """What the templates name besides the tables."""
    upper = name.upper()
    flags = [flag for flag in Status if flag != Status.LATE]  # the C has no deadline
    return {
        "name": name,
        "NAME": upper,
        "statuses": "\n".join(f"#define {upper}_{flag.name} {flag.value}" for flag in flags),
        "sampling": f"#define {upper}_SECONDS {float(seconds)!r}\n" if seconds else "",
        "usage": "\n".join(f" * {line}".rstrip() for line in usage.splitlines()),
    }


def _template(file_name: str, words: dict[str, Any]) -> str:
    return Template((files(__package__) / "c" / file_name).read_text("ascii")).substitute(words)


def _usage(tables: Tables, task: Task, origin: dict[str, Any], name: str, size: int) -> str:
    names = [_quoted(one) for one in origin["names"]]
    observed = task.observations.size
    sampling = f"{origin['seconds']:g} s" if origin["seconds"] else "that of the training data"
    lines = [f"Call {name}_step once for each sample. The sampling time is {sampling}.", ""]
    for j in range(observed):
        lines.append(f"observation[{j}]  {names[j]}: {_describe_column(task, origin['ranges'], j)}")
    for a in range(task.actions.size):
        lines.append(f"action[{a}]  {names[observed + a]}: {_describe_action(task, a)}")
    sides = [
        f"the {side} limit of {names[column]}"
        for column, pair in task.limits.items()
        for side, limit in zip(("lower", "upper"), pair, strict=True)
        if limit is not None
    ]
    lines += [f"settings.limits[{k}]  {side}" for k, side in enumerate(sides)]
    assert task.tracking
    lines += [f"settings.weights[{k}]  {names[j]}" for k, j in enumerate(task.tracking.sensors)]
    model_size = 8 * len(tables.processes.numbers)
    lines += [
        "",
        f"A {name}_memory takes at most {size:,} bytes. The model takes about {model_size:,} bytes",
        "of read-only data.",
    ]
    if task.baseline:
        lines += [
            "Your baseline is not exported. Where the policy would hand back to it, a steady",
            f"action is held and the status has {name.upper()}_HANDED_BACK. Run the baseline then.",
        ]
    return "\n".join(lines)


def _describe_column(task: Task, ranges: Any, column: int) -> str:
    tracking = task.tracking
    assert tracking
    notes = []
    if ranges:
        notes.append(f"data from {ranges[0][column]:.6g} to {ranges[1][column]:.6g}")
    for k in np.flatnonzero(np.equal(tracking.sensors, column)):
        if tracking.setpoints:
            notes.append(f"set-point in observation[{tracking.setpoints[k]}]")
        else:
            notes.append(f"set-point {tracking.targets[k]:g}")
    low, high = task.limits.get(column, (None, None))
    if low is not None:
        notes.append(f"lower limit {low:g}")
    if high is not None:
        notes.append(f"upper limit {high:g}")
    if column in task.exogenous:
        notes.append(f"column {task.exogenous.index(column)} of a forecast")
    return ", ".join(notes)


def _describe_action(task: Task, action: int) -> str:
    text = f"from {task.actions.low[action]:g} to {task.actions.high[action]:g}"
    if task.rates and task.rates[action] < math.inf:
        text += f", changes by at most {task.rates[action]:g} in a step"
    return text


def _quoted(text: str) -> str:
    """In ASCII, and with nothing that could end a comment or form a trigraph."""
    return json.dumps(text).replace("*", r"\u002a").replace("?", r"\u003f")


def _definitions(tables: Tables) -> str:
    """The tables in C: the macros, the GPs' records, and the arrays."""
    processes = tables.processes
    values: Values = tables.values | {"INDICES": processes.indices, "NUMBERS": processes.numbers}
    macros = []
    arrays = []
    for name, value in values.items():
        if np.ndim(value):
            arrays.append(_array(name, value))
        else:
            macros.append(f"#define {name} {_literal(value)}")
    return "\n".join([*macros, "", _records(processes.records), *arrays, ""])


def _records(records: list[Process]) -> str:
    lines = ["typedef struct {"]
    lines += [f"    {_c_type(value)} {name};" for name, value in records[0]._asdict().items()]
    lines += ["} process;", "static const process PROCESSES[] = {"]
    lines += [f"    {{{', '.join(map(_literal, record))}}}," for record in records]
    return "\n".join([*lines, "};"])


def _array(name: str, values: Any) -> str:
    literals = [_literal(value) for value in np.ravel(values).tolist()]
    rows = ",\n    ".join(", ".join(literals[i : i + 4]) for i in range(0, len(literals), 4))
    return f"static const {_c_type(values)} {name}[] = {{\n    {rows}\n}};"


def _c_type(value: Any) -> str:
    return "double" if np.asarray(value).dtype.kind == "f" else "int"


def _literal(value: Any) -> str:
    if isinstance(value, float):
        return repr(float(value)).replace("inf", "INFINITY").replace("nan", "NAN")
    return str(int(value))
