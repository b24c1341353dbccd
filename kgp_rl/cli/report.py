"""`kgp-rl-report`: tables and figures from runs."""

import argparse
from pathlib import Path

from kgp_rl.cli.common import short_errors


@short_errors()
def main() -> None:
    parser = argparse.ArgumentParser(
        prog="kgp-rl-report", description="Group runs by their options, and compare the groups."
    )
    parser.add_argument(
        "runs", metavar="RUNS", nargs="+", type=Path, help="runs, or folders of runs"
    )
    parser.add_argument("--out", metavar="DIR", type=Path, default="report", help="default: report")
    parser.add_argument("--last", metavar="N", type=int, help="compare the last N returns")
    parser.add_argument("--eval", action="store_true", help="use the returns of eval_every")
    parser.add_argument(
        "--threshold",
        metavar="RETURN",
        type=float,
        help="compare the steps until the last 5 returns, or --last, average this",
    )
    parser.add_argument("--steps", action="store_true", help="plot against environment steps")
    arguments = parser.parse_args()
    from kgp_rl.reports.questions import Question
    from kgp_rl.reports.report import write_report

    question = Question(arguments.last, arguments.eval, arguments.threshold)
    print(write_report(arguments.runs, arguments.out, question, against_steps=arguments.steps))
