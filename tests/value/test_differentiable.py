import numpy as np
import pytest
import torch
from support import kernel, tensor

from kgp_rl import InputError, plan_values

RNG = np.random.default_rng(0)
STATES, ACTIONS = tensor(RNG.uniform(-1, 1, (8, 1))), tensor([0, 1] * 4)
DATA = {
    "states": STATES,
    "actions": ACTIONS,
    "next_states": STATES * 0.8 + 0.3 * ACTIONS[:, None],
    "terminated": torch.arange(8) == 3,
    "horizon": 3,
    "beta": 0.2,
}


@pytest.mark.parametrize(
    ("radius", "upper", "name", "anchors"),
    [(0.8, None, "matern32", 6), (30.0, 0.7, "matern32", 6), (0.9, 0.7, "rbf", 30)],
    ids=["ball", "box", "both, nearly singular"],
)
def test_gradients_through_the_whole_pass(radius, upper, name, anchors):
    k, ell, points = kernel("rbf", 0.5), kernel(name, 0.7), torch.linspace(-1, 1, anchors)[:, None]

    def first_value(rewards, ridge, radius, *_):
        options = {"kernel": k, "value_kernel": ell, "anchors": points, "upper": upper}
        return plan_values(**DATA, rewards=rewards, ridge=ridge, radius=radius, **options)[0]

    inputs = [x.requires_grad_() for x in (STATES[:, 0].cos(), tensor(0.1), tensor(radius))]
    v = first_value(*inputs)
    assert (v.norm().item() == pytest.approx(radius)) == (radius < 1)
    assert upper is None or v.values.max().item() == pytest.approx(upper)
    inputs += [k.raw_lengthscale, ell.raw_lengthscale]
    assert torch.autograd.gradcheck(
        lambda *x: first_value(*x)(STATES).square().sum(), inputs, eps=1e-5, atol=1e-3, rtol=1e-3
    )


@pytest.mark.parametrize(
    ("rewards", "message"), [(torch.ones(7), "must have shape"), (torch.ones(8) * np.nan, "a NaN")]
)
def test_bad_data_are_named(rewards, message):
    options = {"anchors": STATES, "kernel": kernel("rbf"), "ridge": 0.1, "radius": 1.0}
    with pytest.raises(InputError, match=message):
        plan_values(**DATA, rewards=rewards, **options)
