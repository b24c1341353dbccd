"""`kgp-rl-report`: tables and figures from runs."""

import argparse
from pathlib import Path

from kgp_rl.cli.common import short_errors


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="kgp-rl-report", description="Group runs by their options, and compare the groups."
    )
    parser.add_argument(
        "runs", metavar="RUNS", nargs="+", type=Path, help="runs, or folders of runs"
    )
    parser.add_argument("--out", metavar="DIR", type=Path, default="report", help="default: report")
    arguments = parser.parse_args()
    with short_errors():
        from kgp_rl.reports.report import write_report

        print(write_report(arguments.runs, arguments.out))
