"""`kgp-rl-export`: write a run's policy as C, or as an ONNX file."""

import argparse

from kgp_rl.cli.common import instantiate, short_errors
from kgp_rl.runs.folder import RunFolder
from kgp_rl.runs.modules import importing_for


@short_errors()
def main() -> None:
    parser = argparse.ArgumentParser(prog="kgp-rl-export", description="Export a run's policy.")
    parser.add_argument("run", metavar="RUN", help="the run's folder")
    about = "NAME.c, which also writes NAME.h, or an ONNX file (default: RUN/policy.onnx)"
    parser.add_argument("file", nargs="?", metavar="FILE", help=about)
    arguments = parser.parse_args()
    folder = RunFolder(arguments.run)
    run = folder.read_config()
    path = arguments.file or folder.path / "policy.onnx"
    from kgp_rl.runs.runner import fixed_threads
    from kgp_rl.runs.scoring import policy_of

    with importing_for(run), fixed_threads(run.config.threads):
        facts = policy_of(folder, run.config, instantiate).export(path)
    print(f"Saved {path}", facts["usage"], sep="\n")
