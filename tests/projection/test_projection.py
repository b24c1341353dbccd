import copy

import cvxpy as cp
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support import STATIONARY, gram, kernel, tensor

from kgp_rl import InfeasibleError, InputError, RKHSProjection
from kgp_rl.projection import direct
from kgp_rl.projection.layer import Layers

SOLVERS = ("auto", "cvxpylayers")
ANCHORS = torch.linspace(-1, 1, 6).double()[:, None]
VALUES = tensor([1.3, -0.4, 0.2, 0.9, -0.8, 0.5])


@settings(max_examples=120)
@given(
    name=st.sampled_from(STATIONARY),
    size=st.sampled_from([1, 2, 7, 30]),
    radius=st.sampled_from([1e-6, 1e-3, 0.3, 1.0, 3.0, 30.0, 1e6]),
    box=st.sampled_from([(None, None), (0.0, None), (0.0, 1.0), (-0.3, 0.5), (0.2, 2.0)]),
    seed=st.integers(0, 999),
)
def test_solvers_agree(name, size, radius, box, seed):
    rng = np.random.default_rng(seed)
    anchors = tensor(rng.uniform(-1, 1, (size, 1 + seed % 2)))
    if seed % 3 == 0:
        anchors = anchors[rng.integers(size, size=size)]
    values, weights = tensor(rng.normal(size=size)), tensor(rng.uniform(0.1, 1, size))
    answers = []
    for solver in SOLVERS:
        project = RKHSProjection(kernel(name, 0.6), anchors, radius, solver).requires_grad_(False)
        try:
            v = project(values, *box, weights=weights if seed % 5 == 0 else None)
        except InfeasibleError:
            assert box[0] > 0 and radius <= 0.3
            continue
        assert v.norm() <= radius * (1 + 1e-5)
        assert box[0] is None or v.values.min() >= box[0] - 1e-6
        assert box[1] is None or v.values.max() <= box[1] + 1e-6
        assert torch.allclose(v(anchors), v.values, atol=1e-6)
        answers.append(v.values)
    if answers:
        direct_answer, layer_answer = answers
        assert (direct_answer - layer_answer).abs().max() < 1e-4


@pytest.mark.parametrize("weighted", [False, True])
def test_the_direct_solver_needs_no_fallback_with_many_active_bounds(weighted, monkeypatch):
    anchors = torch.rand(70, 2).double()
    values = 3 * torch.randn(70).double()
    options = {"lower": 0.0, "upper": 0.2, "weights": 0.1 + torch.rand(70) if weighted else None}
    own = kernel("matern12", 0.1).requires_grad_(False)
    expected = RKHSProjection(own, anchors, 1.1, "cvxpylayers")(values, **options)
    monkeypatch.delattr(Layers, "solve")
    v = RKHSProjection(own, anchors, 1.1)(values, **options)
    assert ((v.values - 0.1).abs() > 0.1 - 1e-8).sum() > direct.MANY_CONSTRAINTS
    assert v.norm().item() == pytest.approx(1.1)
    assert torch.allclose(v.values, expected.values, atol=1e-5)


def test_matches_the_qcqp_as_printed():
    matrix, alpha = gram("matern32", ANCHORS, ANCHORS, 0.5), cp.Variable(6)
    constraints = [
        cp.quad_form(alpha, matrix) <= 1.1**2,
        matrix @ alpha >= 0,
        matrix @ alpha <= 0.7,
    ]
    cp.Problem(cp.Minimize(cp.sum_squares(matrix @ alpha - VALUES.numpy())), constraints).solve()
    v = RKHSProjection(kernel("matern32", 0.5), ANCHORS, 1.1)(VALUES, lower=0.0, upper=0.7)
    between = ANCHORS + 0.13
    expected = gram("matern32", between, ANCHORS, 0.5) @ alpha.value
    assert np.allclose(v(between).detach(), expected, atol=1e-4)


def test_a_single_anchor_by_hand():
    project = RKHSProjection(kernel("rbf"), tensor([[0.0]]), 2.0)
    assert project(tensor([5.0]))(tensor([[0.0], [1.0]])).tolist() == pytest.approx(
        [2, 2 * np.exp(-0.5)]
    )
    assert project(tensor([5.0]), upper=1.5).norm().item() == pytest.approx(1.5)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize(("radius", "low"), [(1.0, -9.0), (50.0, -0.1), (1.0, 0.05)])
def test_gradients_match_finite_differences(solver, radius, low):
    """With the ball active, with the box active, and with both."""
    project = RKHSProjection(kernel("matern32", 0.5), ANCHORS, 1.0, solver)
    inputs = [VALUES.clone(), tensor(radius), tensor(low), torch.linspace(1, 2, 6).double()]

    def output(values, radius, lower, weights, _):
        v = project(values, lower, 1.0, radius=radius, weights=weights)
        return v(ANCHORS + 0.1) @ VALUES.cos() + v.norm()

    inputs = [*(x.requires_grad_() for x in inputs), project.kernel.raw_lengthscale]
    assert torch.autograd.gradcheck(output, inputs, eps=1e-3, atol=2e-3, rtol=2e-3)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("radius", [2.0, 50.0])
def test_leaving_out_the_bounds_that_do_not_bind_keeps_the_gradients(weighted, radius, monkeypatch):
    rng = np.random.default_rng(0)
    project = RKHSProjection(kernel("matern32", 0.5), tensor(rng.uniform(-1, 1, (40, 2))), radius)
    project.kernel.requires_grad_(weighted)
    values, weights, direction = tensor(rng.uniform([-1, 0.5, -1], 2, (40, 3)).T)
    inputs = [x.requires_grad_() for x in (values, tensor(0.0), torch.ones(40).double() * 0.6)]

    def gradients():
        v = project(*inputs, weights=weights if weighted else None)
        return torch.hstack(torch.autograd.grad(v.values @ direction, inputs))

    few = gradients()
    monkeypatch.setattr("kgp_rl.projection.span.FEW_ANCHORS", 40)
    assert few[40:].abs().sum() > 0.1 and torch.allclose(few, gradients(), atol=2e-3)


def test_kernel_gradient_with_a_nearly_singular_gram_matrix():
    anchors = torch.linspace(-2, 2, 41).double().repeat(2)[:, None]
    project = RKHSProjection(kernel("rbf", 0.6), anchors, 1.2)

    def output(_):
        return project(anchors[:, 0].sin() + 0.5, lower=0.0)(anchors[:9] + 0.02).sum()

    assert torch.autograd.gradcheck(output, [project.kernel.raw_lengthscale], eps=1e-5, atol=1e-3)


def test_kernel_gradients_are_refused_above_150_anchors():
    project = RKHSProjection(kernel("rbf"), torch.linspace(0, 1, 151), 1.0)
    values = torch.rand(151).double().requires_grad_()
    with pytest.raises(InputError, match="150 anchors"):
        project(values).norm().backward()
    project.kernel.requires_grad_(False)
    assert torch.autograd.grad(project(values).values.sum(), values)[0].abs().sum() > 0


def test_auto_runs_the_layer_only_for_gradients_or_after_a_failed_check(monkeypatch):
    calls, solve = [], Layers.solve
    monkeypatch.setattr(Layers, "solve", lambda *a, **k: calls.append(1) or solve(*a, **k))
    project = RKHSProjection(kernel("rbf", 0.5), ANCHORS, 1.0)
    v = project(VALUES, lower=0.0)
    assert not calls
    v.values.sum().backward()
    assert len(calls) == 1
    monkeypatch.setattr(direct, "solve", lambda *_: None)
    assert torch.allclose(project(VALUES, lower=0.0).values, v.values, atol=1e-5)
    assert len(calls) == 2


def test_batches_dtypes_and_copies():
    project = RKHSProjection(kernel("rbf", 0.5), ANCHORS, 1.0, "cvxpylayers")
    batch = project(torch.stack([VALUES, -VALUES]).float(), lower=0.0, radius=tensor([1.0, 0.5]))
    assert batch(ANCHORS[:4]).shape == (2, 4)
    assert batch.norm().dtype == batch(ANCHORS).dtype == torch.float32
    copied = copy.deepcopy(project)
    assert torch.allclose(
        copied(-VALUES, lower=0.0, radius=0.5).values.float(), batch.values[1], atol=1e-5
    )
    other = RKHSProjection(kernel("rbf", 2.0), ANCHORS * 3, 0.2)
    copied.load_state_dict(other.state_dict())
    assert torch.allclose(copied(VALUES).values, other(VALUES).values, atol=1e-5)


def test_zero_weights_leave_anchors_out_of_the_fit():
    v = RKHSProjection(kernel("matern12"), ANCHORS, 99.0)(
        VALUES, weights=tensor([1, 1, 0, 0, 1, 1])
    )
    assert torch.allclose(v.values[[0, 1, 4, 5]], VALUES[[0, 1, 4, 5]], atol=1e-6)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"lower": 5.0}, InfeasibleError, "least norm"),
        ({"lower": 1.0, "upper": 0.0}, InfeasibleError, "lower is above upper"),
        ({"values": VALUES * np.nan}, InputError, "values hold a NaN"),
        ({"values": VALUES[:3]}, InputError, "values must have shape"),
        ({"upper": np.nan}, InputError, "upper holds a NaN"),
        ({"radius": -1.0}, InputError, "radius must be"),
        ({"radius": np.nan}, InputError, "radius must be"),
        ({"weights": -VALUES.abs()}, InputError, "weights must be"),
        ({"lower": torch.zeros(4)}, InputError, "lower of shape"),
    ],
)
def test_errors(solver, options, error, message):
    with pytest.raises(error, match=message):
        RKHSProjection(kernel("rbf"), ANCHORS, 1.0, solver)(**{"values": VALUES, **options})


def test_the_layer_uses_the_solver_whose_settings_it_passes(monkeypatch):
    import diffcp

    methods, solve = [], diffcp.solve_only_batch
    monkeypatch.setattr(
        diffcp,
        "solve_only_batch",
        lambda *a, **k: methods.append(k["solve_method"]) or solve(*a, **k),
    )
    with torch.no_grad():
        RKHSProjection(kernel("rbf", 0.5), ANCHORS, 1.0, "cvxpylayers")(VALUES, lower=0.0)
    assert methods == ["Clarabel"]
