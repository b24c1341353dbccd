"""A user's rough model as the prior mean."""

import gymnasium
import numpy as np
import pandas as pd
import pytest
import torch
from support import Lag, agent_for, feed, tensor

from kgp_rl import InputError, identify, load_agent, load_model, load_policy, train

NAMES = {"observations": "level", "actions": "pump"}


class Tank(torch.nn.Module):
    def __init__(self, inflow=0.3, outflow=0.2):
        super().__init__()
        self.rates = torch.nn.Parameter(torch.tensor([inflow, outflow]))

    def forward(self, states, actions):
        return states + self.rates[0] * actions - self.rates[1] * states.clamp_min(0).sqrt()


def logged(seed, rows, high):
    rng, level = np.random.default_rng(seed), [1.0]
    pump = np.repeat(rng.uniform(0.4, high, rows), 10)[:rows]
    for u in pump[:-1]:
        level.append(level[-1] + 0.3 * u - 0.2 * level[-1] ** 0.5 + rng.normal(0, 0.002))
    return pd.DataFrame({"level": level, "pump": pump})


def free_run_error(model, log):
    return (model.simulate(log)[0][:, 0] - log["level"]).abs().mean()


def test_it_extrapolates_further_and_its_parameters_are_fitted_on_a_copy(tmp_path):
    rough, log, far = Tank(0.45, 0.1), logged(0, 60, 1), logged(1, 200, 3)
    model = identify(log, **NAMES, physics=rough)
    assert free_run_error(model, far) < free_run_error(identify(log, **NAMES), far) / 4
    assert model.physics.rates.tolist() == pytest.approx([0.3, 0.2], rel=0.03)
    assert rough.rates.tolist() == pytest.approx([0.45, 0.1]) and rough.rates.dtype == torch.float32

    model.save(path := tmp_path / "model.pt")
    assert free_run_error(load_model(path, physics=Tank()), far) == free_run_error(model, far)
    with pytest.raises(InputError, match="Pass it as physics="):
        load_model(path)
    with pytest.raises(InputError, match="2 parameters"):
        load_model(path, physics=lambda s, a: s)


def test_a_gain_that_is_half_off_does_no_lasting_harm():
    logs, test = [logged(seed, 200, 1) for seed in range(4)], logged(9, 400, 1)
    wrong, none = (
        sum(free_run_error(identify(log, **NAMES, physics=physics), test) for log in logs)
        for physics in (Tank(0.45).requires_grad_(False), None)
    )
    assert wrong < none


def swing(states, actions):
    """The pendulum, with too little torque."""
    speed = states[:, 2] + 0.75 * states[:, 1] + 0.1 * actions[:, 0]
    angle = torch.atan2(states[:, 1], states[:, 0]) + 0.05 * speed
    return torch.stack([angle.cos(), angle.sin(), speed], 1)


def test_the_planners_slopes_through_it_are_autograds():
    env = gymnasium.make("Pendulum-v1")
    agent = agent_for(env, 30, agent="gp_mpc", physics=swing, repeat=1)
    feed(agent, env, 1)
    agent.plan()
    x = tensor(np.hstack([agent.data.states, agent.data.actions])[:5]).requires_grad_()
    (expected,) = torch.autograd.grad(agent.dynamics_model().mean_std(x)[0][:, 2].sum(), x)
    slopes = agent.learner.model.dynamics.predict_with_slopes(x.detach().numpy() / [1, 1, 1, 2])[1]
    assert np.allclose(slopes[:, 0] / [1, 1, 1, 2] + [0, 0, 1, 0], expected, atol=1e-5)


class Rate(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.rate = torch.nn.Parameter(torch.tensor(0.1))

    def forward(self, states, actions):
        return states + self.rate * (actions - states)


@pytest.mark.parametrize("options", [{}, {"repeat": 2}, {"history": 1}])
def test_an_agent_plans_through_it_and_is_saved_without_its_code(options, tmp_path):
    env = Lag(0.3)
    agent = agent_for(env, 30, agent="auto", physics=Rate(), **options)
    assert train(agent, env, 3).returns[-1] > -0.5  # its first episode costs over 5
    assert agent.dynamics_model().physics.rate.item() == pytest.approx(0.3, rel=1e-3)
    agent.save(tmp_path / "agent.pt")
    assert (
        train(load_agent(tmp_path / "agent.pt", physics=Rate()), env, 1).returns
        == train(agent, env, 1).returns
    )
    agent.policy().save(tmp_path / "policy.pt")
    assert load_policy(tmp_path / "policy.pt", physics=Rate()).act([0.2], 0) == agent.policy().act(
        [0.2], 0
    )
    with pytest.raises(InputError, match="physics="):
        load_policy(tmp_path / "policy.pt")


def test_a_value_learner_refuses_it():
    with pytest.raises(InputError, match=r"physics. Use agent=auto"):
        agent_for(Lag(0.3), 30, physics=Rate())
