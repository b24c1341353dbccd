"""Shows that a move or a rename is exact: seeded runs must act as in a commit, bit for bit.

It exits with 1 if any run differs. The runs are in `seeded_runs.py`. Bits differ between
processors, so the commit is played on this one, and its results are kept in a temporary folder.
"""

import argparse
import ast
import hashlib
import importlib.metadata
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from releases import ROOT, source_of

SCRIPT = ROOT / "benchmarks" / "seeded_runs.py"
PREFIXES = ("value_", "mpc_", "model_")
"""A function of SCRIPT is a run if its name starts with one of these."""
ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}
"""The order of a sum, and so its last bit, can depend on the number of threads."""
LIBRARIES = ("torch", "gpytorch", "numpy", "scipy", "gymnasium")
"""Another version of any of these can change the bits, and so gets a cache of its own."""


def run_names():
    """They are read from the script's text, since importing it would load torch."""
    statements = ast.parse(SCRIPT.read_text()).body
    functions = [node.name for node in statements if isinstance(node, ast.FunctionDef)]
    return [name for name in functions if name.startswith(PREFIXES)]


def full_hash(commit):
    command = ["git", "rev-parse", "--verify", "--quiet", f"{commit}^{{commit}}"]
    found = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, text=True)
    if found.returncode:
        sys.exit(f"Commit {commit} is not in this clone.")
    return found.stdout.strip()


def cache_of(commit):
    """The folder with the results of a commit, which is given by its full hash."""
    versions = [importlib.metadata.version(library) for library in LIBRARIES]
    digest = hashlib.sha256(f"{SCRIPT.read_text()} {sys.version} {versions}".encode()).hexdigest()
    folder = Path(tempfile.gettempdir(), f"kgp-rl-actions-{os.getuid()}", f"{commit}-{digest[:16]}")
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def play(names, commit, folder):
    """Write those runs that `folder` lacks. A `commit` of None is the working tree."""
    missing = [name for name in names if not (folder / f"{name}.npz").exists()]
    if not missing:
        return
    print(f"Playing {commit[:7] if commit else 'the working tree'}.", flush=True)
    with source_of(commit) as source:
        variables = os.environ | ONE_THREAD | {"PYTHONPATH": str(source)}
        subprocess.run([sys.executable, SCRIPT, folder, *missing], env=variables)


def array_difference(now, before):
    """Where two arrays with a row for each step first differ, or None if they do not."""
    steps = min(len(now), len(before))
    if now.shape[1:] != before.shape[1:]:
        return f"the shape is {now.shape}, and was {before.shape}"
    both_nan = np.isnan(now[:steps]) & np.isnan(before[:steps])
    differs = (now[:steps] != before[:steps]) & ~both_nan
    if differs.any():
        first = np.argwhere(differs)[0, 0]
        gaps = np.abs(now[:steps][differs] - before[:steps][differs])
        return f"from step {first} of {steps}, by {gaps[0]:.2g} there and at most {gaps.max():.2g}"
    if len(now) != len(before):
        return f"{len(now)} steps, against {len(before)}"
    return None


def run_difference(file_now, file_before):
    """How the first array that differs between two results does so, or None if none does."""
    if not file_now.exists():
        return "FAILED in the working tree"
    if not file_before.exists():
        return "FAILED in the commit"
    with np.load(file_now) as now, np.load(file_before) as before:
        for key in dict.fromkeys([*before, *now]):
            if key not in now or key not in before:
                return f"DIFFERS: only one has the {key}"
            if difference := array_difference(now[key], before[key]):
                return f"DIFFERS in the {key}: {difference}"
    return None


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART_OF_NAME", help="such as value or mpc")
    parser.add_argument("--against", default="HEAD", metavar="COMMIT")
    given = parser.parse_args()
    names = run_names()
    for part in given.parts:
        if not any(part in name for name in names):
            parser.error(f"No run is named {part}. There are {', '.join(names)}.")
    if given.parts:
        names = [name for name in names if any(part in name for part in given.parts)]

    commit = full_hash(given.against)
    cache = cache_of(commit)
    play(names, commit, cache)
    with tempfile.TemporaryDirectory() as folder:
        play(names, None, Path(folder))
        differences = {
            name: run_difference(Path(folder, f"{name}.npz"), cache / f"{name}.npz")
            for name in names
        }
    for name, difference in differences.items():
        print(f"{name:22}{difference or 'same'}")
    sys.exit(any(differences.values()))


if __name__ == "__main__":
    main()
