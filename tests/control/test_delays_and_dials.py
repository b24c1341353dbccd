"""Long dead times, and angles that are read as one number, in Python and in the C alike."""

import gymnasium
import numpy as np
import pandas as pd
import pytest
import torch
from compiled import Compiled
from gymnasium.spaces import Box
from hypothesis import given, settings
from hypothesis import strategies as st
from loops import Both, Furnace, agent_from
from scipy.signal import lfilter
from support import agent_for

from kgp_rl import InputError, Status, Tracking, identify, load_agent, load_policy, train
from kgp_rl.model.angles import find_angles, short_way
from kgp_rl.model.dials import counting, wrapping
from kgp_rl.model.series import Series


def both(agent, folder):
    agent.policy().save(folder / "policy.pt")
    policy = load_policy(folder / "policy.pt")
    return Both(Compiled(policy, folder / "loop.c"), policy)


def oven(act, dead, wanted, load=0.0):
    rng, air, powers, rows = np.random.default_rng(0), 50.0, [37.5] * (dead + 1), []
    for step, level in enumerate(wanted):
        seen = np.array([rng.normal(air, 0.1), level])
        powers.append(act(seen, step, applied=powers[-1:])[0])
        rows.append([*seen, powers[-1]])
        air = 20 + 0.905 * (air - 20) + 0.076 * (powers[-1 - dead] + load)
    return np.array(rows)


@pytest.mark.parametrize("dead", [14, 35, 100])
def test_behind_a_long_dead_time_it_settles_without_an_offset(dead, tmp_path):
    steps = np.random.default_rng(1).uniform(20, 60, 30).repeat(40)
    log = oven(lambda _, t, applied: steps[t, None], dead, np.full(1200, 50.0))
    agent = agent_from(log, [0], [100], objective=Tracking([0], [1]), move_penalty=0.01)
    actor = both(agent, tmp_path)
    air = oven(actor.act, dead, np.full(4 * dead + 100, 58.0), load=3)[:, 0]
    assert np.abs(air[-30:] - 58).max() < 0.6 and air.max() < 61.5
    assert len(actor.policy.controller.model.dynamics.regression.hyper.inputs.lags) < 45
    assert agent.dynamics_model().validate().dead_times["c2", "c0"] == dead


def test_each_input_and_each_sensor_has_a_dead_time_of_its_own():
    rng = np.random.default_rng(0)
    u, feed = (rng.uniform(-1, 1, 1500).repeat(rng.integers(5, 40, 1500))[:1500] for _ in "uf")

    def late(x, dead):
        return lfilter([0] * (dead + 1) + [0.2], [1, -0.8], x) + rng.normal(0, 0.02, len(x))

    log = pd.DataFrame(
        {"near": late(u, 1), "far": late(u, 45) - late(feed, 70), "u": u, "feed": feed}
    )
    model = identify(log, observations=["near", "far"], actions="u", disturbances="feed")
    report = model.validate()
    expected = {("u", "near"): 1, ("u", "far"): 45, ("feed", "far"): 70}
    assert {pair: report.dead_times[pair] for pair in expected} == expected
    assert max(report.free_run.values()) < 0.035


def test_a_log_without_noise_shows_its_dead_time_too():
    u = np.random.default_rng(3).uniform(-1, 1, 15).repeat(60)
    log = pd.DataFrame({"y": lfilter([0] * 9 + [0.3], [1, -0.7], u).round(3), "u": u})
    assert identify(log, observations="y", actions="u").validate().dead_times["u", "y"] == 8


def test_a_nonlinearity_is_not_taken_for_a_dead_time():
    """With only three steps in the log, the pump's value 49 rows ago would explain it too."""
    pump = np.random.default_rng(0).uniform(0.1, 1, 3).repeat(50)
    levels = [np.ones(2)]
    for flow in pump[:-1]:
        upper, lower = 0.1 * np.sqrt(levels[-1])
        levels.append(levels[-1] + [0.15 * flow - upper, upper - lower])
    log = pd.DataFrame(levels, columns=["upper", "lower"]).assign(pump=pump)
    assert identify(log, observations=["upper", "lower"], actions="pump").history < 10


@pytest.mark.parametrize("seed", [11, 26])
def test_a_curvature_under_noise_is_not_taken_for_a_dead_time(seed):
    """The flow 44 rows ago, or the steam 54 rows ago, happens to fit a linear model's errors."""
    rng = np.random.default_rng(seed)
    steam = rng.uniform(0.3, 1, 6).repeat(25)
    flow = rng.uniform(0.85, 1.15, 4).repeat(40)[:150]
    walls = [0.4]
    for heat, cooling in zip(steam[:-1], flow[:-1], strict=True):
        walls.append(walls[-1] + 0.15 * (heat**2 - cooling * walls[-1]))
    log = pd.DataFrame({"wall": rng.normal(walls, 0.005), "steam": steam, "flow": flow})
    assert identify(log, observations="wall", actions="steam", disturbances="flow").history < 20


def test_a_short_dead_time_gets_no_delay():
    log = Furnace()
    steps = np.random.default_rng(0).uniform(30, 70, 600).repeat(10)
    log.run(type("Steps", (), {"act": lambda _, x, t, applied: steps[t, None], "status": 0})(), 600)
    agent = agent_from(log.rows, [0], [100], objective=Tracking([0], [1]))
    assert agent.policy().design.depth == 30 and agent.history <= 15


def turntable(act, wanted, start=0.0, period=360.0, origin=0.0, growth=0.0):
    """Rows of (reading, set-point, drive), and the turns that it has travelled."""
    rng, turns, speed, drive, rows, travel = np.random.default_rng(0), start, 0.0, [0.0], [], 0.0
    for step, level in enumerate(wanted):
        seen = np.array([origin + (period * rng.normal(turns, 3e-4) - origin) % period, level])
        drive = act(seen, step, applied=drive)
        rows.append([*seen, *drive])
        speed = 0.7 * speed + 0.02 * drive[0] + growth * np.sin(2 * np.pi * turns)
        turns, travel = turns + speed, travel + abs(speed)
    return np.array(rows), travel


def turntable_log(size=1.0, **plant):
    drives = np.random.default_rng(1).uniform(-size, size, 60).repeat(8)
    return turntable(lambda _, t, applied: drives[t, None], np.zeros(480), **plant)[0]


@pytest.mark.parametrize(("period", "origin"), [(360, 0), (2 * np.pi, -np.pi), (4096, 0)])
@pytest.mark.parametrize("norm", ["square", "absolute"])
def test_a_period_is_found_and_tracking_takes_the_short_way(period, origin, norm, tmp_path):
    dial = {"period": period, "origin": origin}
    agent = agent_from(turntable_log(**dial), [-1], [1], objective=Tracking([0], [1], norm=norm))
    actor = both(agent, tmp_path)
    assert actor.policy.controller.model.encoding.periods == [period]
    for start, end in (0.9, 0.1), (0.1, 0.0), (0.0, 0.5), (0.4, 0.6):
        rows, travel = turntable(actor.act, np.full(40, period * end), start, **dial)
        assert abs(short_way(rows[-1, 0] / period - end, 1)) < 0.002
        assert travel < abs(short_way(end - start, 1)) + 0.07 and actor.status == Status.FINE


def test_a_declared_angle_needs_no_wrap_in_its_log_and_is_stored(tmp_path):
    log = turntable_log(0.1, start=0.5)
    assert np.ptp(log[:, 0]) < 200
    declared = {"objective": Tracking([0], [1]), "angles": {0: 360, 1: 360}}
    agent_from(log, [-1], [1], **declared).save(tmp_path / "agent.pt")
    actor = both(load_agent(tmp_path / "agent.pt"), tmp_path)
    rows, travel = turntable(actor.act, np.full(80, 10.0), 0.95)
    assert rows[-1, 0] == pytest.approx(10, abs=1) and travel < 0.15


def test_an_unstable_angle_follows_its_set_point_across_the_wrap(tmp_path):
    dither = np.random.default_rng(1).uniform(-0.05, 0.05, 400)

    def controller(seen, step, applied):
        return np.array([dither[step] - 8 * short_way(seen[0] / 360, 1)])

    log, _ = turntable(controller, np.zeros(400), growth=0.01)
    actor = both(
        agent_from(log, [-1], [1], objective=Tracking([0], [1]), follow_log=False), tmp_path
    )
    rows, _ = turntable(actor.act, np.repeat([2.0, 358.0, -2.0], 40), growth=0.01)
    assert actor.policy.controller._mpc.problem.instability
    assert np.abs(short_way(rows[39::40, 0] - rows[39::40, 1], 360)).max() < 0.5


def test_identify_takes_a_dial_in_its_own_units():
    log = pd.DataFrame(turntable_log(), columns=["Heading", "wanted", "drive"])
    names = {"observations": "Heading", "actions": "drive"}
    model = identify(log, **names, angles={"heading": 360})
    report = model.validate()
    assert report.free_run["Heading"] < 2 and report.gains["drive", "Heading"] == np.inf
    mean, _ = model.simulate(log[:120])
    assert np.abs(short_way(mean[:, 0] - log["Heading"][:120], 360)).max() < 3 and mean.min() >= 0
    x = torch.tensor([[359.0, *[359.0, 0.0] * model.history, 1.0]], requires_grad=True)
    after = model.mean_std(x)[0][0, 0]
    assert after.item() == pytest.approx(6.2, abs=0.3)
    slope = torch.autograd.grad(after, x)[0][0, 0]
    assert slope.item() == pytest.approx(model.linearise(359, 0).a[0, 0], abs=1e-3)
    for angles, cause in ({"drive": 360}, "none of the sensors"), ({"Heading": 0}, "above 0"):
        with pytest.raises(InputError, match=cause):
            identify(log, **names, angles=angles)


@pytest.mark.parametrize(
    ("angles", "cause"),
    [([0], "must give"), ({7: 360}, "A column in angles"), ({2: 1}, "exogenous")],
)
def test_wrong_angles_are_refused(angles, cause):
    env = gymnasium.make("kgp_rl/Crane-v0")
    with pytest.raises(InputError, match=cause):
        agent_for(env, agent="auto", exogenous=[2], angles=angles)


@pytest.mark.parametrize(
    "signal",
    [
        lambda rng: rng.integers(0, 2, 60).repeat(5) * 100 + rng.normal(0, 0.5, 300),
        lambda rng: rng.uniform(0, 360, 30).repeat(10),
        lambda rng: rng.normal(size=300),
        lambda rng: np.where(np.arange(300) % 97 == 50, 0, 80 + rng.normal(size=300).cumsum()),
        lambda rng: lfilter([0.55], [1, -0.45], np.arange(300) // 60 % 2 * rng.uniform(1, 9)),
    ],
    ids=["two levels", "steps", "noise", "dropouts", "a fast lag"],
)
def test_a_signal_that_only_jumps_is_no_dial(signal):
    for seed in range(20):
        values = np.c_[signal(np.random.default_rng(seed)), np.zeros(300)]
        assert not wrapping(Series.unbroken(values), 1, {}, np.array([-np.inf]))


@pytest.mark.parametrize("seed", range(3))
def test_a_heading_that_counts_turns_is_found_in_a_vehicle_that_also_reverses(seed):
    rng = np.random.default_rng(seed)
    speed, steering = rng.uniform(-1, 1, (2, 120)).repeat(5, 1)
    heading = np.cumsum(0.3 * steering) - 0.3 * steering

    def dials_of(turned):
        changes = np.c_[0.1 * speed * np.cos(turned), 0.1 * speed * np.sin(turned), 0.3 * steering]
        before = changes.cumsum(0) - changes
        return counting(before, np.c_[speed, steering], rng.normal(changes, 0.005), None)

    assert list(dials_of(heading)) == [2]
    assert not dials_of(0.8 * heading) and not dials_of(np.tanh(heading))


@settings(max_examples=20)
@given(st.integers(0, 2**16))
def test_a_dial_and_its_sine_and_cosine_are_the_same_state(seed):
    rng = np.random.default_rng(seed)
    period = rng.uniform(1, 400)
    seen = rng.uniform(0, period, (5, 3))
    encoding = find_angles(seen, {1: (0.0, period)})
    states = encoding.state(seen)
    assert encoding.observation(states + np.r_[0, 0, 3 * period]) == pytest.approx(seen)
    again = encoding.paired.state(encoding.in_pairs(seen))
    assert encoding.difference(again, states) == pytest.approx(0, abs=1e-9)
    weights = rng.normal(size=(5, 4))
    moved = encoding.paired.observation(states + np.r_[0, 0, 1e-6]) - encoding.in_pairs(seen)
    slopes = encoding.paired.slopes(encoding.in_pairs(seen), weights)
    assert slopes[:, 2] == pytest.approx((weights * moved).sum(1) / 1e-6, abs=1e-3)


class Radians(gymnasium.ObservationWrapper):
    observation_space = Box(-np.inf, np.inf, (2,), np.float64)

    def __init__(self, wraps):
        super().__init__(gymnasium.make("Pendulum-v1"))
        self.wraps = wraps

    def observation(self, _):
        angle, speed = self.unwrapped.state
        return np.array([angle % (2 * np.pi) if self.wraps else angle, speed])


@pytest.mark.parametrize("wraps", [True, False])
def test_a_pendulum_in_radians_is_swung_up(wraps):
    env = Radians(wraps)
    agent = agent_for(env, 200, seed=1, agent="auto")
    assert train(agent, env, 5).returns[2:].mean() > -300
    assert np.isnan(agent.learner.mpc.model.encoding.origins) != wraps


def test_turns_are_counted_if_the_reward_counts_them():
    env = Radians(wraps=False)
    agent = agent_for(env, 200, agent="gp_mpc", objective=lambda s, a, n: -(n[:, 0] - 20).abs())
    train(agent, env, 3)
    assert np.ptp(agent.data.states[:, 0]) > 10 and not len(agent.learner.model.encoding.dials)
