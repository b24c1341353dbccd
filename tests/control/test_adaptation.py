"""A plant that is not what its log showed, for an agent, its policy and the C alike."""

import copy
import math

import numpy as np
import pytest
from compiled import Compiled
from hypothesis import given
from hypothesis import strategies as st
from loops import Both, Furnace, Pi, agent_from, furnace_agent

from kgp_rl import Status, Tracking, load_agent
from kgp_rl.model.adaptation import Adaptation, Adapter


@pytest.fixture(params=["agent", "policy and C"])
def form(request, tmp_path):
    """From an agent to what acts."""

    def make(agent):
        if request.param == "agent":
            return copy.deepcopy(agent)
        policy = agent.policy()
        return Both(Compiled(policy, tmp_path / "loop.c"), policy)

    return make


@pytest.mark.parametrize(
    "change", [{"gain": 0.5}, {"gain": 1.5}, {"gain": 2}, {"delay": 2}, {"delay": 4}], ids=str
)
def test_it_follows_a_new_gain_or_dead_time(form, change):
    plant = Furnace(**change)
    of_pi = plant.run(Pi(), 300)
    assert plant.run(form(furnace_agent()), 300) < of_pi
    assert plant.steps_with(Status.MODEL_MISMATCH) and not plant.steps_with(Status.HANDED_BACK)


def test_the_gain_and_the_dead_time_are_found():
    policy = furnace_agent().policy()
    Furnace(gain=1.7, delay=3).run(policy, 300)
    weights = policy.controller._memory.belief.weights
    assert weights.sum() == pytest.approx(1.7, abs=0.15) and weights.argmax() == 3


@pytest.mark.parametrize(
    "upset",
    [
        {},
        {"load": 8, "during": range(70, 170)},
        {"noise": 0.12},
        {"read": lambda value, step: value + 0.6 * (step % 37 == 36)},
    ],
    ids=["nothing", "a load", "noise", "spikes"],
)
def test_other_surprises_are_not_taken_for_a_new_response(upset):
    plant = Furnace(**upset)
    policy = furnace_agent().policy()
    of_pi = plant.run(Pi(), 300)
    assert plant.run(policy, 300) < 0.9 * of_pi and not plant.steps_with(Status.HANDED_BACK)
    weights = policy.controller._memory.belief.weights
    assert weights is None or weights.sum() == pytest.approx(1, abs=0.25)
    assert upset or set(plant.statuses) == {Status.FINE}


@pytest.mark.parametrize("change", [{"delay": 12}, {"gain": 0.0}], ids=str)
def test_if_adapting_fails_the_fallback_acts_until_the_model_fits_again(change, tmp_path):
    policy = furnace_agent().policy()
    plant = Furnace(**change, during=range(50, 400))
    plant.run(Both(Compiled(policy, tmp_path / "loop.c"), policy), 800, seed=2)
    handed_back = plant.steps_with(Status.HANDED_BACK)
    assert handed_back == list(range(handed_back[0], handed_back[-1] + 1))
    assert 50 < handed_back[0] < 150 and 400 < handed_back[-1] < 700
    assert set(handed_back) <= set(plant.steps_with(Status.MODEL_MISMATCH))
    assert plant.statuses[-1] == Status.FINE


def test_an_agent_that_is_saved_while_it_adapts_goes_on_the_same(tmp_path):
    agent = copy.deepcopy(furnace_agent())
    plant = Furnace(gain=2, delay=2)
    plant.run(agent, 58)
    assert agent.learner.mpc._state.belief.trial.accepted
    agent.save(tmp_path / "agent.pt")
    seen = plant.rows[-1][:2]
    assert load_agent(tmp_path / "agent.pt").act(seen, 58) == agent.act(seen, 58)


def test_the_search_follows_a_new_gain_too():
    log = Furnace()
    log.run(Pi(), 600, seed=1)
    declared = {"objective": Tracking([0], [1]), "move_penalty": 0.01, "solver": "ilqr"}
    policy = agent_from(log.rows, [0], [100], history=5, **declared).policy()
    plant = Furnace(gain=2.5)
    of_pi = plant.run(Pi(), 150)
    assert plant.run(policy, 150) < of_pi and not plant.steps_with(Status.HANDED_BACK)


@given(st.integers(0, 2**16))
def test_a_plans_effective_controls_are_a_plain_convolution(seed):
    rng = np.random.default_rng(seed)
    adapter = Adapter(furnace_agent().learner.mpc.model.dynamics, delays=True)
    weights = rng.normal(size=adapter.unchanged.shape)
    past = rng.normal(size=(adapter.lags - 1, 1))
    planned = rng.normal(size=(8, 1))
    adaptation = Adaptation(adapter, weights, past)
    in_order = np.r_[past[::-1], planned][:, 0] - adapter.pivot
    expected = adapter.pivot + np.convolve(in_order, weights[:, 0], "valid")
    assert np.allclose(adaptation.effective(planned)[:, 0], expected)
    moved = [adaptation.effective(planned + move[:, None])[-8:] for move in np.eye(8)]
    jacobian = np.hstack(moved) - adaptation.effective(planned)[-8:]
    assert np.allclose(adaptation.pulled_back(np.eye(8)[..., None])[..., 0], jacobian)


class Frozen:
    """From step `first` on, the reading stays as it was, or is `value`."""

    def __init__(self, first, value=None):
        self.first = first
        self.value = value

    def __call__(self, reading, step):
        if step < self.first:
            self.last = reading
            return reading
        return self.last if self.value is None else self.value


@pytest.mark.filterwarnings("ignore::kgp_rl.errors.DataWarning")
@pytest.mark.parametrize("first", [2, 6, 12, 40])
@pytest.mark.parametrize("value", [None, 0.0, math.nan])
def test_a_sensor_that_fails_in_a_move_to_the_limit_leaves_the_plant_within_it(form, first, value):
    """The set-point is beyond the limit and the log, so the power is full at first."""
    plant = Furnace(read=Frozen(first, value))
    plant.run(form(furnace_agent(upper=68)), 150, wanted=75.0)
    assert plant.steps_with(Status.HELD) == list(range(first + 10, 150))
    assert plant.statuses[-1] & (Status.SENSOR_STUCK | Status.READING_MISSING)
    assert np.ptp(np.array(plant.rows)[first + 10 :, -1]) < 1e-9
    assert plant.true[-1] > 66.5 and max(plant.true) < 68.3


@pytest.mark.parametrize("zero", [0.0, 273.15])
def test_a_sensor_that_fails_within_its_range_is_found_in_any_units(zero):
    """In one of the two it fails to exactly 0."""
    shift = zero - 59.5
    log = Furnace()
    log.run(Pi(), 400, seed=1)
    rows = np.add(log.rows, [shift, shift, 0])
    policy = agent_from(rows, [0], [100], objective=Tracking([0], [1])).policy()

    class Shifted:
        def act(self, seen, step, applied):
            action = policy.act(seen + shift, step, applied=applied)
            self.status = policy.status
            return action

    plant = Furnace(read=Frozen(30, 59.5))
    plant.run(Shifted(), 150, wanted=61.0)
    assert plant.steps_with(Status.SENSOR_STUCK) == list(range(35, 150))
    assert abs(plant.true[-1] - 61) < 1.5


def oven_from_steps(low, high, **declared):
    rng, air, rows = np.random.default_rng(0), 50.0, []
    for power in rng.uniform(low, high, 40).repeat(10):
        rows.append([rng.normal(air, 0.05), power])
        air = 20 + 0.905 * (air - 20) + 0.076 * power
    return agent_from(rows, [0], [100], objective=Tracking([0], targets=[50.0]), **declared)


def oven_run(actor, steps, *, load=0.0, band=0.0, start=50.0):
    """The temperatures, and the powers asked for. The heater ignores moves within the `band`."""
    rng, air, power, rows = np.random.default_rng(1), start, 37.5, []
    seen = [air]
    for step in range(steps):
        (asked,) = actor.act(seen, step, applied=[power])
        power = asked if abs(asked - power) >= band else power
        air = 20 + 0.905 * (air - 20) + 0.076 * (power + load)
        before, seen = seen, [rng.normal(air, 0.05)]
        if hasattr(actor, "observe"):
            actor.observe(before, [power], 0.0, seen, step=step)
        rows.append([air, asked])
    return np.transpose(rows)


@pytest.mark.parametrize("load", [-50, 30])
def test_a_load_far_beyond_the_step_test_leaves_no_offset(form, load):
    air, _ = oven_run(form(oven_from_steps(34, 41)), 200, load=load)
    assert np.mean(air[-40:]) == pytest.approx(50, abs=0.05)


@pytest.mark.parametrize("band", [4, 12])
def test_a_dead_band_leaves_no_offset(form, band):
    air, _ = oven_run(form(oven_from_steps(0, 100, move_penalty=0.3)), 400, load=-3, band=band)
    assert np.mean(air[100:]) == pytest.approx(50, abs=0.06 * band)


@pytest.mark.parametrize("declared", [{}, {"rates": 15}])
def test_in_manual_the_ignored_moves_do_not_pile_up(form, declared):
    agent = oven_from_steps(0, 100, move_penalty=0.3, **declared)
    _, asked = oven_run(form(agent), 100, load=-3, band=200)
    assert asked.max() < 37.5 + 30 and asked[-20:].max() < 37.5 + 8


def test_the_report_does_not_count_a_predicted_reading_as_a_real_one():
    """Two steps in three repeat the reading before. That is too few for the status to say so."""
    policy = furnace_agent().policy()
    readings = []

    def read(value, step):
        readings.append(readings[-1] if step % 3 else value)
        return readings[-1]

    plant = Furnace(read=read)
    plant.run(policy, 120)
    assert not plant.steps_with(Status.SENSOR_STUCK)
    assert policy.report().errors[0, 0] > 0.04  # the sensor's noise is 0.05
