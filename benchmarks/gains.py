"""Whether a model's report tells the truth, on linear plants whose gains and poles are known.

Each is logged under random steps, or under a dithered controller. The last eight were held out.
"""

from common import arguments, over, row

# isort: split
from typing import NamedTuple

import numpy as np
import pandas as pd
from control import spread
from scipy import signal

from kgp_rl import identify


class Plant(NamedTuple):
    """Its transfer function is in continuous time, in steps. Noises are shares of the spread."""

    zeros: list
    poles: list
    gain: float = 1.0
    delay: int = 0
    rows: int = 600
    hold: int = 25
    noise: float = 0.02
    load: float = 0.0
    """The std of a slow load at the input, over that of the steps."""
    feedback: tuple = ()
    """The gains of a PD controller, if the log is from a closed loop."""

    @property
    def kind(self):
        fastest = max(np.real(self.poles))
        return "unstable" if fastest > 0 else "integrating" if fastest == 0 else "stable"

    def sampled(self):
        top, bottom = np.atleast_1d(np.poly(self.zeros)), np.poly(self.poles).real
        top = top * self.gain * abs(bottom[np.flatnonzero(bottom)[-1]]) / top[-1]
        return signal.cont2discrete(signal.tf2ss(top, bottom), 1)[:3]


def lags(*steps):
    return [-1 / x for x in steps]


def ring(period, damping):
    return [2 * np.pi / period * (-damping + sign * 1j) for sign in (1, -1)]


PLANTS = {
    "a lag": Plant([], lags(8)),
    "a noisy lag": Plant([], lags(12), 2.5, noise=0.2),
    "a short log": Plant([], lags(6, 2), -3, rows=150, hold=15),
    "three lags": Plant([], lags(10, 5, 3), 0.4, delay=3),
    "a slow lag": Plant([], lags(150), rows=1500, hold=100),
    "a lag that outlasts its holds": Plant([], lags(300, 5), rows=1000, noise=0.05),
    "heavy walls": Plant(lags(30), lags(70, 4), rows=1000, hold=10),
    "heavy walls, closed loop": Plant(lags(30), lags(70, 4), rows=1000, feedback=(2, 0)),
    "an inverse response": Plant([0.15], lags(10, 4), 2),
    "a resonance": Plant([], ring(20, 0.05)),
    "a resonance behind a lag": Plant([], [*ring(12, 0.1), *lags(15)], noise=0.05),
    "a load": Plant([], lags(10), load=0.2),
    "a dead time of 40": Plant([], lags(10, 3), delay=40, rows=1200),
    "a lag in closed loop": Plant([], lags(15, 4), delay=2, feedback=(1.5, 0)),
    "an integrator": Plant([], [0], 0.05),
    "an integrator behind a lag": Plant([], [0, *lags(6)], 0.02, noise=0.005),
    "a mass in closed loop": Plant([], [0, *lags(60)], 0.3, noise=0.002, feedback=(0.5, 8)),
    "a runaway": Plant([], [0.05], feedback=(4, 0)),
    "a levitator": Plant([], [0.15, -0.15], noise=0.003, feedback=(2.5, 12)),
    "an overshoot": Plant(lags(25), lags(10, 4), 0.5),
    "a fast lag": Plant([], lags(0.7), 7, hold=5, rows=300),
    "a slow tail": Plant(lags(100), lags(140, 6), rows=2000, hold=60, noise=0.01),
    "a slow resonance": Plant([], ring(150, 0.2), -1, rows=1500, hold=50),
    "a load in closed loop": Plant([], lags(20, 3), load=0.1, feedback=(2, 0)),
    "a dead time of 90": Plant([], lags(25), 0.3, delay=90, rows=2000, hold=60),
    "a boiler's level": Plant([0.1], [0, *lags(5)], 0.03, noise=0.01, feedback=(2, 0)),
    "an unstable reactor": Plant([], [0.03, *lags(3)], noise=0.005, feedback=(3, 6)),
}


def log_of(plant, seed):
    a, b, c = plant.sampled()

    def run(noise):
        rng = np.random.default_rng(seed)
        steps = rng.uniform(-1, 1, plant.rows).repeat(rng.integers(1, 2 * plant.hold, plant.rows))
        load = plant.load * signal.lfilter([0.08], [1, -0.99], rng.normal(size=plant.rows))
        state, pipe, before, rows = np.zeros(len(a)), [0.0] * plant.delay, 0.0, []
        for t in range(plant.rows):
            seen, action = c[0] @ state + noise * rng.normal(), steps[t]
            if plant.feedback:
                action += np.dot(plant.feedback, [-seen, before - seen]) + 0.1 * rng.normal()
            rows.append([seen, action])
            pipe.append(action)
            state, before = a @ state + b[:, 0] * (pipe.pop(0) + load[t]), seen
        return pd.DataFrame(rows, columns=["y", "u"])

    return run(plant.noise * run(0)["y"].std())


def verdict(name, seed):
    """Whether its kind is told right, whether a band holds the gain, its size, the dead time."""
    plant = PLANTS[name]
    report = identify(log_of(plant, seed), observations="y", actions="u").validate()
    gain, band = (part.get(("u", "y"), np.nan) for part in (report.gains, report.gain_bands))
    told = next((x for x in ("unstable", "integrating") if x in str(report)), "stable")
    has_band = np.isfinite(gain)
    holds = plant.kind == "stable" and abs(gain - plant.gain) <= band
    late = report.dead_times.get(("u", "y"), np.nan) - plant.delay
    return told == plant.kind, has_band, holds, band / abs(plant.gain), late, not report.problems


def bands(seeds):
    row(
        "plant",
        "kind right",
        "bands given",
        "that hold",
        "half width",
        "dead time over",
        "approved",
    )
    totals = np.zeros(6)
    for name in PLANTS:
        runs = np.array(over(seeds, verdict, name), float)
        right, given, held, _, _, approved = runs.sum(0)
        widths, late = (x[np.isfinite(x)].round(3) for x in runs[:, 3:5].T)
        cells = (spread(x) if len(x) else "" for x in (widths, late))
        row(name, *(f"{x:.0f}" for x in (right, given, held)), *cells, f"{approved:.0f}")
        totals += np.nan_to_num(runs).sum(0)
    row(
        f"all {len(PLANTS) * len(seeds)}",
        *(f"{x:.0f}" for x in totals[:3]),
        "",
        "",
        f"{totals[5]:.0f}",
    )


if __name__ == "__main__":
    arguments(__doc__, (bands,), seeds=5)
