"""Simulated experiments with the faults of measured ones. Each gives (inputs, readings) by row."""

import numpy as np
from scipy import signal

IDLE = 100
"""The steps before a log starts."""


def stairs(rng, rows, low, high, hold, columns=1):
    levels = [
        np.repeat(rng.uniform(low, high, rows), rng.integers(*hold, rows)) for _ in range(columns)
    ]
    return np.stack([level[:rows] for level in levels], 1)


def coloured(rng, rows, cutoff):
    noise = signal.lfilter(*signal.butter(4, cutoff), rng.normal(size=rows))
    return noise / noise.std()


def lag(x, steps, dead=0):
    pole = np.exp(-1 / steps)
    return signal.lfilter([0] * (dead + 1) + [1 - pole], [1, -pole], x)


def mode(x, period, damping):
    w = 2 * np.pi / period
    b, a, _ = signal.cont2discrete(([w * w], [1, 2 * damping * w, w * w]), 1)
    return signal.lfilter(b[0], a, x)


def oven(rng, rows):
    """The state is measured, and it radiates."""
    u, y = stairs(rng, rows, 0, 1, (5, 30)), [0.5]
    for (power,) in u[:-1]:
        y.append(y[-1] + 0.1 * (power - 0.4 * y[-1] - 0.6 * y[-1] ** 4))
    return u, np.array(y)


def dryer(rng, rows):
    """Two lags behind a dead time of 6 steps, and a noisy sensor."""
    u = stairs(rng, rows, -1, 1, (3, 25))
    return u, lag(lag(u[:, 0], 8, 5), 3) + rng.normal(0, 0.03, rows)


def boiler(rng, rows):
    """An inverse response, read in coarse steps."""
    u = stairs(rng, rows, -1, 1, (10, 60))
    return u, np.round((2 * lag(u[:, 0], 25) - lag(u[:, 0], 3)) / 0.1) * 0.1


def beam(rng, rows):
    """Three lightly damped modes."""
    u = coloured(rng, rows, 0.5)
    y = mode(u, 30, 0.02) - 0.5 * mode(u, 11, 0.02) + 0.3 * mode(u, 5, 0.03)
    return u, y + rng.normal(0, 0.03, rows)


def spring(rng, rows):
    """A spring that stiffens."""
    u, y, (x, v) = coloured(rng, rows, 0.3), [], (0.0, 0.0)
    for force in u:
        y.append(x)
        for _ in range(5):
            v += 0.12 * (0.4 * force - 0.15 * v - x - 0.5 * x**3)
            x += 0.12 * v
    return u, y + rng.normal(0, 0.005, rows)


def acid(rng, rows):
    """A pH behind a dead time, with an unmeasured load."""
    u, load = stairs(rng, rows, -4, 4, (5, 30)), stairs(rng, rows, -0.3, 0.3, (60, 120))
    return u, np.arcsinh(lag((u + load)[:, 0], 8, 2) / 0.8) + rng.normal(0, 0.02, rows)


def column(rng, rows):
    """Wood and Berry's distillation column (1973)."""
    u = stairs(rng, rows, -0.3, 0.3, (10, 40), 2)
    top = 12.8 * lag(u[:, 0], 16.7, 1) - 18.9 * lag(u[:, 1], 21, 3)
    bottom = 6.6 * lag(u[:, 0], 10.9, 7) - 19.4 * lag(u[:, 1], 14.4, 3)
    return u, np.c_[top, bottom] + rng.normal(0, 0.1, (rows, 2))


def furnace(rng, rows):
    """Slow, sampled fast, and in weather that nobody measures."""
    u, weather = stairs(rng, rows, 0, 1, (30, 120)), 0.1 * coloured(rng, rows, 0.01)
    return u, lag(lag(u[:, 0] ** 1.5 + weather, 40), 10) + rng.normal(0, 0.005, rows)


def gauge(rng, rows):
    """Two lags, read by a sensor whose range ends."""
    u = stairs(rng, rows, -1, 1, (10, 40))
    return u, np.minimum(lag(lag(u[:, 0], 10), 4) + rng.normal(0, 0.01, rows), 0.5)


def kiln(rng, rows):
    """Slow, and logged from a cold start, with few steps."""
    u, y, heat = stairs(rng, rows, 0.4, 1, (50, 90)), [], 0.0
    u[: IDLE + 4] = 0
    for (power,) in u:
        y.append(heat := heat + 0.02 * (power - 0.6 * heat - 0.4 * heat**2))
    return u, lag(y, 6) + rng.normal(0, 0.003, rows)


def amplifier(rng, rows):
    """A filter, a diode and another filter."""
    u = coloured(rng, rows, 0.3)
    inner = mode(u, 14, 0.5)
    return u, mode(np.minimum(inner, 0.3 + 0.3 * (inner - 0.3)), 9, 0.6) + rng.normal(0, 0.01, rows)


def exchanger(rng, rows):
    """A flow that changes both the gain and the lag."""
    u, y, wall, out = stairs(rng, rows, 0.1, 1, (4, 30)), [], 0.5, 0.5
    for (flow,) in u:
        y.append(out)
        wall, out = (
            wall + 0.05 * (1 - wall) - 0.1 * (wall - out),
            out + 0.2 * (wall - out - flow * out),
        )
    return u, y + rng.normal(0, 0.003, rows)


def valve(rng, rows):
    """A valve that sticks, ahead of a lag."""
    u, stem = stairs(rng, rows, -1, 1, (5, 30)), [0.0]
    for (wanted,) in u[1:]:
        stem.append(np.clip(stem[-1], wanted - 0.1, wanted + 0.1))
    return u, lag(np.tanh(1.5 * np.array(stem)), 12, 3) + rng.normal(0, 0.02, rows)


def mixer(rng, rows):
    """A hot and a cold stream into a tank: its level, and its temperature through a slow probe."""
    u, y, level, heat = stairs(rng, rows, 0.1, 1, (10, 40), 2), [], 1.0, 0.5
    for hot, cold in u:
        y.append((level, heat))
        heat += 0.05 * (hot * (1 - heat) - cold * heat) / level
        level += 0.05 * (hot + cold - level**0.5)
    level, heat = np.transpose(y)
    return u, np.c_[level, lag(heat, 5, 2)] + rng.normal(0, 0.005, (rows, 2))


DESIGNED_ON = oven, dryer, boiler, beam, spring, acid, column, furnace, gauge, kiln
HELD_OUT = amplifier, exchanger, valve, mixer
"""No setting was chosen on these."""


def record(plant, seed, rows):
    """Most plants are in motion when it starts."""
    u, y = plant(np.random.default_rng(seed), rows + IDLE)
    return tuple(np.reshape(x, (rows + IDLE, -1))[IDLE:] for x in (u, y))
