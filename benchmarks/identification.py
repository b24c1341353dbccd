"""The model of the plant on its own: its free runs and its band.

Set DATA to a folder with NAME_fit.csv and NAME_test.csv, in columns u1.. and y1.., to add measured
sets.
"""

from common import arguments, over, row

# isort: split
import os
from pathlib import Path

import numpy as np
import pandas as pd
import records
from control import spread

from kgp_rl import identify

DATA = os.environ.get("DATA")
MEASURED = sorted(path.name[:-8] for path in Path(DATA).glob("*_fit.csv")) if DATA else []
KNOWN = 20


def logs_of(name, seed, rows):
    """A log to fit, and one to test. A measured one has as many last rows left out as the seed."""
    if name in MEASURED:
        fit, test = (pd.read_csv(Path(DATA, f"{name}_{part}.csv")) for part in ("fit", "test"))
        return fit[: len(fit) - seed], test
    logs = []
    for u, y in (
        records.record(getattr(records, name), 2 * seed + i, (rows, 600)[i]) for i in (0, 1)
    ):
        titles = [f"{x}{j + 1}" for x, part in (("u", u), ("y", y)) for j in range(part.shape[1])]
        logs.append(pd.DataFrame(np.hstack([u, y]), columns=titles))
    return logs


def names_in(log):
    return {
        key: list(log.filter(regex=f"^{x}")) for key, x in (("observations", "y"), ("actions", "u"))
    }


def best_arx(fit, test):
    """The free-run error of least squares, at the order that is best on the test log itself."""
    names, errors = names_in(fit), []
    fit, test = (log[names["observations"] + names["actions"]].to_numpy() for log in (fit, test))
    size = len(names["observations"])
    for order in range(1, KNOWN + 1):
        past = [np.append(fit[t - order : t], 1) for t in range(order, len(fit))]
        weights, run = np.linalg.lstsq(past, fit[order:, :size])[0], test.copy()
        for t in range(KNOWN, len(run)):
            run[t, :size] = (np.append(run[t - order : t], 1) @ weights).clip(-1e9, 1e9)
        errors.append(np.sqrt(np.square(run - test)[KNOWN:, :size].mean()))
    return min(errors)


def free_run(name, rows, seed):
    """The error, the best ARX's, the band's coverage, its std over the error, and the history."""
    fit, test = logs_of(name, seed, rows)
    model = identify(fit, **names_in(fit))
    mean, std = (part[KNOWN:] for part in model.simulate(test, KNOWN))
    errors = mean - test.filter(regex="^y").to_numpy()[KNOWN:]
    error, covered = np.sqrt(np.square(errors).mean()), (np.abs(errors) < 1.96 * std).mean()
    return error, best_arx(fit, test), covered, std.mean() / error, model.history


def measured(seeds):
    row("set", "free run", "best ARX", "in the band", "std over error", "history", "1-9 rows fewer")
    for name in MEASURED:
        whole, *shortened = over(range(10), free_run, name, 0)
        row(name, *(f"{x:.3g}" for x in whole), spread([round(run[0], 2) for run in shortened]))


def simulated(seeds):
    row(
        "plant",
        "over the best ARX, 200 rows",
        "800 rows",
        "in the band",
        "std over error",
        "history",
    )
    for plant in records.DESIGNED_ON + records.HELD_OUT:
        short, long = (np.array(over(seeds, free_run, plant.__name__, n)) for n in (200, 800))
        ratios = (spread((runs[:, 0] / runs[:, 1]).round(2)) for runs in (short, long))
        both = np.vstack([short, long])
        row(plant.__name__, *ratios, *map(spread, both[:, 2:].round(2).T))


if __name__ == "__main__":
    arguments(__doc__, (measured, simulated), seeds=5)
