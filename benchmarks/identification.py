"""The model of the plant on its own: its free runs, its band, its prior mean and its speed.

Set DATA to a folder with NAME_fit.csv and NAME_test.csv, in columns u1.. and y1.., to add measured
sets. Set SKETCH to a folder with tracking_sketch.py to time its fit too.
"""

from common import arguments, more, over, row

# isort: split
import os
import resource
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import records
import torch
from control import spread
from releases import source_of

from kgp_rl import identify
from kgp_rl.model import fitter, refinement, selection, window
from kgp_rl.model.logs import read_logs
from kgp_rl.model.plant import Recipe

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


def only(part):
    def choose(own, folds):
        linear = own.tune_linear()
        recipe = Recipe([own.tune_smooth(linear) if part else linear])
        return own.held_out(recipe, folds)

    return choose


WITHOUT = {
    "nothing": [],
    "the choice, and always the whole GP": [(selection, "_choose", only(1))],
    "the choice, and always the linear GP": [(selection, "_choose", only(0))],
    "refining on free runs": [(refinement, "REFINEMENTS", ())],
    "the handicaps": [(selection, "HANDICAP", 1.0)],
    "saturations": [(fitter, "saturations", window.Window.far_limits)],
    "the test for rest, and always padding": [(window.Window, "usable", lambda _, steps: steps)],
    "the test for rest, and never padding": [(window, "STILL", -1.0)],
}


def error_without(part, name, rows, seed):
    with ExitStack() as stack:
        for change in WITHOUT[part]:
            stack.enter_context(mock.patch.object(*change))
        return free_run(name, rows, seed)[0]


def ablation(seeds):
    """Errors over those with nothing left out. For the simulated plants, the geometric mean."""
    names, whole = [plant.__name__ for plant in records.DESIGNED_ON[1:]], None
    row("without", *MEASURED, "simulated", "the plant that loses most")
    for part in WITHOUT:
        errors = [over([0], error_without, part, name, 0) for name in MEASURED]
        errors += [over(seeds[:4], error_without, part, name, 300) for name in names]
        errors = np.array([np.log(own).mean() for own in errors])
        whole = errors if whole is None else whole
        real, others = np.split(errors - whole, [len(MEASURED)])
        worst = f"{names[others.argmax()]} {np.exp(others.max()):.2f}"
        row(part, *(f"{x:.2f}" for x in np.exp([*real, others.mean()])), worst)


class Tank(torch.nn.Module):
    """The true rates are 0.3 and 0.2. The true outflow also has a leak, which this leaves out."""

    def __init__(self, inflow):
        super().__init__()
        self.rates = torch.nn.Parameter(torch.tensor([inflow, 0.2]))

    def forward(self, states, actions):
        return states + self.rates[0] * actions - self.rates[1] * states.clamp_min(0).sqrt()


PHYSICS = {
    "none": None,
    "a gain 50% off, fixed": Tank(0.45).requires_grad_(False),
    "the same, fitted": Tank(0.45),
}


def tank_log(seed, rows, most):
    rng, level = np.random.default_rng(seed), [1.0]
    pump = records.stairs(rng, rows, 0.4, most, (4, 15))[:, 0]
    for u in pump[:-1]:
        level.append(0.995 * level[-1] + 0.3 * u - 0.2 * level[-1] ** 0.5 + rng.normal(0, 0.002))
    return pd.DataFrame({"u1": pump, "y1": level})


def with_physics(kind, rows, seed):
    log = tank_log(3 * seed, rows, 1)
    model = identify(log, **names_in(log), physics=PHYSICS[kind])
    tests = tank_log(3 * seed + 1, 300, 1), tank_log(3 * seed + 2, 300, 3)
    return [(model.simulate(t)[0][KNOWN:, 0] - t["y1"][KNOWN:]).pow(2).mean() ** 0.5 for t in tests]


def physics(seeds):
    """The median error within the data's range, and with up to three times the inflow."""
    row("physics", *(f"{where}, {n} rows" for where in ("within", "beyond") for n in (20, 60, 400)))
    for kind in PHYSICS:
        errors = [np.median(over(more(seeds, 2), with_physics, kind, n), 0) for n in (20, 60, 400)]
        row(kind, *(f"{x:.2g}" for x in np.transpose(errors).ravel()))


def seconds(call):
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


LOOP = """
import sys, time, numpy as np, torch
from gymnasium.spaces import Box
from kgp_rl import make_agent
u, y = np.loadtxt(sys.argv[1], delimiter=",", skiprows=1).T[..., None]
agent = make_agent(Box(-9, 9, (1,), float), Box(-9, 9, (1,), float), 999, agent="gp_mpc", history=0)
for t in range(999):
    agent.observe(y[t], u[t], 0.0, y[t + 1], step=t)
model, state, start = agent.dynamics_model(), torch.tensor(y[:1]), time.perf_counter()
with torch.no_grad():
    for action in torch.tensor(u)[20:, None]:
        state = model.mean_std(torch.cat([state, action], 1))[0]
print(time.perf_counter() - start)
"""


def speed(seeds):
    """On the pH plant. The loop is over 407764f's cheapest model, which has no history."""
    log = logs_of("acid", 0, 1000)[0]
    names, model = names_in(log), identify(log, **names_in(log))
    if folder := os.environ.get("SKETCH"):
        sys.path.insert(0, folder)
        from tracking_sketch import Tracker

        plant = mock.Mock(sensors=1, setpoints=0, rest=(None, [0.0]))
        Tracker(plant, [log[["y1", "u1"]].to_numpy()[:50]])
        theirs = seconds(lambda: Tracker(plant, [log[["y1", "u1"]].to_numpy()]))
        ours = seconds(lambda: identify(log, **names))
        row(
            "fitting 1,000 rows, against the sketch",
            f"{ours:.2f} s",
            f"{theirs:.2f} s",
            f"{ours / theirs:.2f}",
        )
    with tempfile.TemporaryDirectory() as folder, source_of("407764f") as release:
        log.to_csv(path := Path(folder, "log.csv"), index=False)
        theirs = float(python("-c", LOOP, path, cwd=release))
        ours = min(seconds(lambda: model.simulate(log)) for _ in range(5))
        row(
            "simulate, against a loop over mean_std",
            f"{1e3 * ours:.1f} ms",
            f"{1e3 * theirs:.0f} ms",
            f"1/{theirs / ours:.0f}",
        )

        times = pd.date_range("2025-01-01", periods=10**6, freq="6s")
        logs_of("dryer", 0, 10**6)[0].assign(t=times).to_csv(path, index=False, float_format="%.4f")
        whole, reading, peak = map(float, python(__file__, "--long", path).split())
        row(
            "identify on a million rows, against reading them",
            f"{whole:.1f} s, {peak:.2f} GB",
            f"{reading:.1f} s",
            f"{whole / reading:.2f}",
        )


def python(*words, **options):
    return subprocess.run(
        [sys.executable, *words], check=True, stdout=subprocess.PIPE, **options
    ).stdout


def long_log(path):
    names = {"observations": "y1", "actions": "u1", "time": "t"}
    whole = seconds(lambda: identify(path, **names))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(whole, seconds(lambda: read_logs(path, names)), peak)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--long"]:
        long_log(sys.argv[2])
    else:
        arguments(__doc__, (measured, simulated, ablation, physics, speed), seeds=5)
