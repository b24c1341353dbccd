"""The report says what the plant is like, and the model can be taken to linear tools."""

import numpy as np
import pandas as pd
import pytest
from loops import agent_from
from scipy import signal
from scipy.signal import lfilter

from kgp_rl import InputError, Tracking, identify, load_model

NAMES = {"observations": "y", "actions": "u"}


def stairs(rng, rows, hold=20):
    return rng.uniform(-1, 1, rows).repeat(rng.integers(hold // 2, 2 * hold, rows))[:rows]


def logged(top, bottom, seed=0, rows=600, noise=0.01, hold=20):
    rng = np.random.default_rng(seed)
    u = stairs(rng, rows, hold)
    return pd.DataFrame({"y": lfilter(top, bottom, u) + rng.normal(0, noise, rows), "u": u})


def test_a_slow_lag_has_its_gain_its_pole_and_its_settling_time():
    log = logged([0, 0.003], [1, -0.9985], rows=4000, noise=1e-3, hold=150)
    report = identify(log, **NAMES).validate()
    assert abs(report.gains["u", "y"] - 2) < report.gain_bands["u", "y"] < 0.1
    assert report.poles[0] == pytest.approx(0.9985, abs=1e-4)
    assert report.settling_times["u", "y"] == pytest.approx(2000, rel=0.05)


def test_the_bands_hold_the_gains_of_random_plants_and_are_of_use():
    held, widths = [], []
    for seed in range(6):
        rng = np.random.default_rng(seed)
        bottom = np.poly(rng.uniform(0.5, 0.95, 2))
        gain, zero = rng.uniform(0.5, 2), rng.uniform(0, 0.9)
        top = np.r_[0, 1, -zero] * gain * bottom.sum() / (1 - zero)
        report = identify(logged(top, bottom, seed, 400, 0.03), **NAMES).validate()
        held.append(abs(report.gains["u", "y"] - gain) < report.gain_bands["u", "y"])
        widths.append(report.gain_bands["u", "y"] / gain)
    assert sum(held) >= 5 and np.median(widths) < 0.1


def test_a_log_that_is_too_short_for_the_steady_gain_says_so():
    """Most of the response comes with a lag of 150 steps, under a load that wanders."""
    log = logged([0, 0.2], [1, -0.8], rows=300, hold=4)
    load = np.random.default_rng(1).normal(0, 0.02, 300).cumsum()
    log["y"] += lfilter([0, 0.02], [1, -0.9933], log["u"]) + load
    report = identify(log, **NAMES).validate()
    assert not report.gain_bands and report.dead_times["u", "y"] == 0
    assert "too short to show a steady gain" in str(report) or "too slowly" in str(report)


def test_beside_an_integrator_a_sway_stays_bounded():
    def crane(seed):
        log = logged([0, 0.1], [1, -1], seed, noise=0.005)
        log["sway"] = lfilter([0, 0.05, -0.05], [1, -1.8, 0.93], log["u"])
        log["sway"] += np.random.default_rng(9).normal(0, 0.001, len(log))
        return log

    model = identify(crane(0), observations=["y", "sway"], actions="u")
    report = model.validate(crane(1))
    assert report.gains["u", "y"] == np.inf and abs(report.gains["u", "sway"]) < 0.005
    assert report.poles[0] == pytest.approx(1, abs=1e-9) and "integrating" in str(report)
    assert "up to 100 steps, in another log" in str(report) and not report.problems


def levitator(seed):
    rng, state, before, rows = np.random.default_rng(seed), np.zeros(2), 0.0, []
    for wanted in stairs(rng, 500):
        seen = state[0] + rng.normal(0, 0.002)
        action = wanted - 2.5 * seen - 10 * (seen - before) + rng.normal(0, 0.2)
        rows.append([seen, action])
        push = 0.04 * (state[0] + action)
        state, before = state + np.array([state[1] + push / 2, push]), seen
    return pd.DataFrame(rows, columns=["y", "u"])


def test_feedback_does_not_hide_the_slow_fall_of_a_pole_on_a_cart():
    """On long free runs, a model with a pole of 1.01 follows this log better than the truth."""
    rng, state, rows = np.random.default_rng(4), np.zeros(4), []
    for _ in range(400):
        push = state @ [1, 9, 3.5, 8] + rng.uniform(-0.1, 0.1)
        rows.append([*state, push])
        state = state + 0.05 * np.r_[state[2:], push, state[1] - push] + rng.normal(0, 0.01, 4)
    *sensors, action = names = ["place", "angle", "speed", "spin", "push"]
    log = pd.DataFrame(rows, columns=names)
    report = identify(log, observations=sensors, actions=action, history=1).validate()
    assert abs(report.poles[0]) == pytest.approx(1.05, abs=0.015)


def test_an_unstable_plant_is_named_and_validated_on_short_runs():
    model = identify(levitator(0), **NAMES)
    for report in model.validate(), model.validate(levitator(1)):
        assert abs(report.poles[0]) == pytest.approx(1.22, abs=0.02)
        assert report.free_run["y"] < 0.05 and report.dead_times["u", "y"] == 0
        assert "unstable" in str(report) and not report.problems
    other_plant = levitator(1).assign(u=lambda log: -3 * log["u"])
    assert model.validate(other_plant).problems


def test_the_linearised_model_is_what_scipy_simulates():
    rng = np.random.default_rng(0)
    u, weather = 50 + 40 * stairs(rng, 500), stairs(rng, 500)
    y = lfilter([0, 0, 0, 0.03], [1, -0.9], u - 50) - lfilter([0, 0.2], [1, -0.8], weather)
    log = pd.DataFrame({"y": y + rng.normal(20, 0.01, 500), "u": u, "weather": weather})
    model = identify(log, **NAMES, disturbances="weather")
    a, b, c, d = model.linearise([20, 0], [50])
    _, (to_u, to_weather) = signal.dstep((a, b, c, d, 1), n=60)
    ones = np.ones(60)
    assert to_u[:, 0] == pytest.approx(lfilter([0, 0, 0, 0.03], [1, -0.9], ones), abs=0.003)
    assert to_weather[:, 0] == pytest.approx(-lfilter([0, 0.2], [1, -0.8], ones), abs=0.03)
    for arguments, cause in (([20], [50]), "observation"), (([20, 0], [np.nan]), "action"):
        with pytest.raises(InputError, match=cause):
            model.linearise(*arguments)


def test_it_is_linearised_where_it_is_asked():
    rng, level = np.random.default_rng(0), [1.0]
    u = 1 + stairs(rng, 400) / 2
    for pump in u[:-1]:
        level.append(level[-1] + 0.3 * (pump - level[-1] ** 0.5))
    model = identify(pd.DataFrame({"y": level, "u": u}), **NAMES)
    for pump in 0.7, 1.3:
        system = model.linearise(pump**2, pump)
        assert system.a == pytest.approx(1 - 0.15 / pump, abs=0.005)
        plain = signal.dstep((*system, 1), n=40)[1][0]
        assert system.step_responses(14, stride=3)[:, 0] == pytest.approx(plain[::3])


def test_quiet_rows_change_neither_the_model_nor_the_policy():
    def log(rows, start):
        rng, u = np.random.default_rng(0), np.zeros(rows)
        u[start : start + 200] = rng.uniform(-1, 1, 10).repeat(20)
        return np.c_[lfilter([0, 0.2], [1, -0.9], u) + rng.normal(0, 0.01, rows), u]

    for rows in log(200, 0), log(60_000, 30_010):
        report = identify(pd.DataFrame(rows, columns=["y", "u"]), **NAMES).validate()
        assert report.gains["u", "y"] == pytest.approx(2, rel=0.02) and not report.problems
    agent = agent_from(rows, [-1], [1], objective=Tracking([0], targets=[1.0]))
    assert agent.dynamics_model().validate().gains["c1", "c0"] == pytest.approx(2, rel=0.02)
    policy, level = agent.policy(), 0.0
    for step in range(30):
        level = 0.9 * level + 0.2 * policy.act([level], step)[0]
    assert level == pytest.approx(1, abs=0.02)


def test_a_log_whose_actions_show_in_their_own_row_is_simulated_like_it(tmp_path):
    identify(logged([0.5], [1, -0.5]), **NAMES).save(tmp_path / "model.pt")
    other = logged([0.5], [1, -0.5], 1, noise=0)
    mean, _ = load_model(tmp_path / "model.pt").simulate(other.assign(y=other["y"][:20]))
    assert mean[:, 0] == pytest.approx(other["y"], abs=0.02)
