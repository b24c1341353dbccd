"""`kgp-rl-eval`: score a run's policy on fresh episodes."""

import argparse

from kgp_rl.cli.common import instantiate, short_errors
from kgp_rl.runs.folder import RunFolder
from kgp_rl.runs.modules import importing_for
from kgp_rl.runs.signals import stopping_in_order


@short_errors()
def main() -> None:
    parser = argparse.ArgumentParser(prog="kgp-rl-eval", description="Score the policy of a run.")
    parser.add_argument("run", metavar="RUN", help="the run's folder")
    parser.add_argument("--episodes", type=int, default=20, help="at least 2 (default: 20)")
    parser.add_argument("--seed", type=int, default=0, help="no seed repeats a training episode")
    arguments = parser.parse_args()
    folder = RunFolder(arguments.run)
    run = folder.read_config()
    from kgp_rl.runs.scoring import score_run

    with importing_for(run), stopping_in_order():
        scores = score_run(folder, run.config, instantiate, arguments.episodes, arguments.seed)
    for name, (mean, half) in scores.items():
        print(
            f"mean {name}: {mean:.5g}, 95% interval [{mean - half:.5g}, {mean + half:.5g}] "
            f"over {arguments.episodes} episodes"
        )
