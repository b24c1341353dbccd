"""A copy of a baseline goes on from the original's memory, and then has a memory of its own."""

import importlib
import sys
import threading
from functools import partial

import numpy as np
import pytest
import torch
from gymnasium import spaces
from support import Lag

from kgp_rl.core.spaces import Actions, Layout
from kgp_rl.data.functions import Baseline
from kgp_rl.errors import PlanningWarning

pytestmark = pytest.mark.filterwarnings("error::kgp_rl.errors.PlanningWarning")

MODULE = """
total = 0.0
terms = []

def rebinding(state, step, gain=1):
    global total
    total += gain * state[0]
    return total

def appending(state, step):
    terms.append(state[0])
    return sum(terms)

def through_a_helper(state, step):
    rebinding(state, step)
    return total
"""


def baseline_of(function):
    box = spaces.Box(-99, 99, (1,), np.float64)
    return Baseline(function, Layout(box, "observation"), Actions(box))


def act(baseline, reading):
    return baseline(np.array([float(reading)]), 0).item()


def assert_sums_apart(function):
    """`function` returns the sum of its readings so far."""
    original = baseline_of(function)
    assert act(original, 1) == 1
    copied = original.copy()
    assert act(copied, 10) == 11
    again = copied.copy()
    assert act(original, 2) == 3
    assert act(copied, 20) == 31
    assert act(again, 40) == 51


class Integrator:
    def __init__(self):
        self.total = np.zeros(1)

    def __call__(self, state, step):
        self.total += state
        return self.total


class Network(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(1))

    def forward(self, state, step):
        return self.total.add_(state[0])


class Locked(Integrator):
    def __init__(self):
        super().__init__()
        self.lock = threading.Lock()


class LockedAndCopyable(Locked):
    def __deepcopy__(self, memo):
        copied = LockedAndCopyable()
        copied.total += self.total
        return copied


def closure():
    total = 0.0

    def control(state, step):
        nonlocal total
        total += state[0]
        return total

    return control


def closures_with_one_variable():
    total = 0.0

    def add(reading):
        nonlocal total
        total += reading

    return lambda state, step: add(state[0]) or total


def around(inner):
    return lambda state, step: inner(state, step)


def with_default():
    return lambda state, step, *, inner=Integrator(): inner(state, step)  # noqa: B008


@pytest.mark.parametrize(
    "make",
    [
        closure,
        closures_with_one_variable,
        with_default,
        Integrator,
        Network,
        LockedAndCopyable,
        lambda: around(closure()),
        lambda: around(LockedAndCopyable()),
        lambda: torch.no_grad()(closure()),
        lambda: Integrator().__call__,
        lambda: partial(Integrator.__call__, Integrator()),
        lambda: partial(closure()),
    ],
)
def test_each_kind_of_callable_gets_its_own_memory(make):
    assert_sums_apart(make())


@pytest.mark.parametrize("wrap", [lambda function: function, partial])
@pytest.mark.parametrize("name", ["rebinding", "appending", "through_a_helper"])
def test_memory_in_the_globals_of_an_importable_module(name, wrap, tmp_path, monkeypatch):
    (tmp_path / "site_controller.py").write_text(MODULE)
    monkeypatch.syspath_prepend(tmp_path)
    module = importlib.import_module("site_controller")
    try:
        assert_sums_apart(wrap(getattr(module, name)))
    finally:
        del sys.modules["site_controller"]
    assert module.total + sum(module.terms) == 3


def test_the_environment_and_the_class_stay_shared():
    class Reader:
        def __init__(self, env):
            self.parts = {"plant": env}

        def control(self, state, step):
            return self.parts["plant"].level

    env = Lag(0.2)
    method = Reader.control
    copies = [baseline_of(f).copy() for f in (Reader(env).control, lambda state, step: env.level)]
    env.level = 7.0
    assert [act(copied, 0) for copied in copies] == [7, 7]
    assert Reader.control is method


def test_a_baseline_that_cannot_be_copied_is_shared_with_a_warning():
    original = baseline_of(Locked())
    with pytest.warns(PlanningWarning, match="cannot be copied.*lock.*__deepcopy__"):
        copied = original.copy()
    assert [act(copied, 1), act(original, 2)] == [1, 3]
