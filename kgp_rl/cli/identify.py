"""`kgp-rl-identify`: fit a model of the plant to a log, and report how far it can be trusted."""

import argparse
import sys
from pathlib import Path

from kgp_rl.cli.common import short_errors
from kgp_rl.logs.config import TIME_UNITS
from kgp_rl.runs.modules import find_by_name
from kgp_rl.storage.atomic import replacing

COLUMNS = {
    "observations": "the sensors' columns or tags; without names, LOG is a transitions.csv",
    "actions": "the actuators'",
    "disturbances": "those of measured inputs that nobody sets",
    "time": "the times' column, or a date's and a time's",
    "quality": "columns that mark readings as good or bad",
}
TEXTS = {
    "time-format": "such as '%%d.%%m.%%Y %%H:%%M:%%S'",
    "value": "the values' column in a tall export",
    "encoding": "default: UTF-8",
    "sheet": "of an .xlsx file (default: the first)",
    "physics": "your rough model, as module:name",
}


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="kgp-rl-identify",
        description="Fit a model of the plant to a log, and validate it. Columns are given by "
        "their titles, or by their numbers from 0.",
        argument_default=argparse.SUPPRESS,
    )
    parser.add_argument("log", nargs="+", metavar="LOG", help="a CSV or .xlsx file, or several")
    for key, meaning in COLUMNS.items():
        parser.add_argument(f"--{key}", nargs="+", type=_column, metavar="COLUMN", help=meaning)
    for key, meaning in TEXTS.items():
        parser.add_argument(f"--{key}", help=meaning)
    parser.add_argument("--time-unit", choices=TIME_UNITS, help="of times that are plain numbers")
    parser.add_argument("--sampling", type=float, metavar="SECONDS", help="resample to this step")
    parser.add_argument("--history", type=int, metavar="STEPS", help="default: chosen from the log")
    parser.add_argument(
        "--angles", nargs="+", type=_period, metavar="SENSOR=PERIOD", help="such as Heading=360"
    )
    parser.add_argument(
        "--same-row",
        action=argparse.BooleanOptionalAction,
        help="whether a row's actions have led to its own readings (default: found from the log)",
    )
    parser.add_argument("--test", metavar="LOG", help="validate on this log, not on held-out rows")
    parser.add_argument("--out", metavar="FOLDER", help="default: the log's name, plus -model")
    return parser


@short_errors()
def main() -> None:
    options = vars(_parser().parse_args())
    logs = options.pop("log")
    test = options.pop("test", None)
    folder = Path(options.pop("out", f"{Path(logs[0]).stem}-model"))
    from kgp_rl.model.identification import identify

    if "angles" in options:
        options["angles"] = dict(options["angles"])
    if "physics" in options:
        sys.path.insert(0, "")
        options["physics"] = find_by_name(options["physics"], options["physics"])
    model = identify(logs, **options)
    report = model.validate(test)
    plots = report.plot(folder)
    model_file = folder / "model.pt"
    model.save(model_file)
    report_file = folder / "report.txt"
    with replacing(report_file) as file:
        file.write(f"{report}\n".encode())
    print(f"\n{report}\n")  # only now, so that a reader who leaves early costs no file
    print("Saved", model_file, report_file, *plots, sep="\n  ")


def _period(text: str) -> tuple[str, float]:
    name, _, period = text.rpartition("=")
    return name, float(period)


def _column(text: str) -> str | int:
    """A column's number, or else its title. Digits with a leading zero are a title."""
    is_number = text.isascii() and text.isdecimal() and text == str(int(text))
    return int(text) if is_number else text
