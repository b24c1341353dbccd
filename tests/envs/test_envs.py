import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.utils.env_checker import check_env
from support import gram, tensor

from kgp_rl.core.spaces import Layout
from kgp_rl.envs.classical import PI
from kgp_rl.runs.loop import interact
from kgp_rl.storage.spaces import describe, restore

NAMES = ("DoubleWell", "InertialWell", "GridWorld", "KernelMDP")


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("name", NAMES)
def test_passes_the_checker(name):
    env = gymnasium.make(f"kgp_rl/{name}-v0").unwrapped
    check_env(env, skip_render_check=True)
    assert env.observation_space.contains(env.reset(seed=0)[0])


def test_known_reward_is_the_mean_reward_and_is_differentiable():
    env, rewards = gymnasium.make("kgp_rl/DoubleWell-v0").unwrapped, []
    env.reset(seed=0)
    for _ in range(4000):
        env._state = np.array([0.75])
        rewards.append(env.step(2)[1])
    state = tensor([[0.75]])
    assert env.expected_reward(state, tensor([[2]]), 0).item() == pytest.approx(
        np.mean(rewards), abs=0.03
    )
    assert torch.autograd.gradcheck(
        lambda s: env.expected_reward(s, tensor([[2]]), 0), state.requires_grad_()
    )


def test_kernel_mdp_knows_its_embedding_norm():
    """U is the norm of the smallest interpolant, which an orthonormal basis gives term by term."""
    env = gymnasium.make("kgp_rl/KernelMDP-v0", seed=3).unwrapped
    matrix = gram("matern32", env.states, env.states, 0.5)
    images = env.moves[0].swapaxes(0, 1) @ np.linalg.cholesky(matrix)
    square = sum(f @ np.linalg.solve(matrix, f) for action in images for f in action.T)
    assert env.embedding_norm == pytest.approx(square**0.5)
    assert np.allclose(env.moves.sum(-1), 1)
    assert (env.payoffs.min(), env.payoffs.max()) == (0, 1)


def test_nested_spaces_flatten_with_their_names():
    space = spaces.Dict(
        [
            ("speed", spaces.Box(-np.inf, np.inf, (2,))),
            ("gear", spaces.Tuple([spaces.Discrete(3, start=-1), spaces.MultiBinary(1)])),
            ("dial", spaces.MultiDiscrete([4], start=[2])),
        ]
    )
    layout = Layout(restore(describe(space)), "observation")
    assert layout.space == space
    assert layout.names == ["speed_0", "speed_1", "gear_0_0", "gear_1_0", "dial_0"]
    assert layout.categorical.tolist() == [False, False, True, True, True]
    assert layout.encode({"dial": [5], "gear": (-1, [1]), "speed": [0.5, 2]}, "") == [
        0.5,
        2,
        -1,
        1,
        5,
    ]


@pytest.mark.parametrize(
    "name", ["SwingUp", "Heater", "SlowHeater", "Zones", "FourTanks", "Reactor", "Linear"]
)
def test_a_plants_controller_beats_chance_and_its_objective_is_its_reward(name):
    env = gymnasium.make(f"kgp_rl/{name}-v0")
    env.action_space.seed(0)
    plant, horizon = env.unwrapped, env.spec.max_episode_steps
    controlled, random = (
        [step for seed in range(5) for step in interact(env, act, horizon, seed)]
        for act in (plant.controller(), lambda *_: env.action_space.sample())
    )
    _, states, actions, rewards, after, ended, _ = map(np.array, zip(*controlled, strict=True))
    assert np.allclose(plant.objective(*map(torch.tensor, (states, actions, after))), rewards)
    assert not ended.any()
    chance = sum(step[3] for step in random)
    assert rewards.sum() > (3 * chance if chance > 0 else chance / 3)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("SwingUp", 27.59800),
        ("Heater", -19.69654),
        ("SlowHeater", -71.41388),
        ("Zones", -37.65601),
        ("FourTanks", -1.511778),
        ("Reactor", -32.60857),
        ("Linear", -52.64837),
        ("Room", -31.63631),
        ("Column", -28.13791),
        ("Crane", -97.44960),
    ],
)
def test_the_plants_and_their_controllers_stay_as_released(name, expected):
    """Stored runs and published results were made on these."""
    env = gymnasium.make(f"kgp_rl/{name}-v0")
    steps = interact(env, env.unwrapped.controller(), env.spec.max_episode_steps, 0)
    assert sum(step[3] for step in steps) == pytest.approx(expected, rel=1e-5)


def test_a_pi_keeps_its_rates_and_limits_without_winding_up():
    limits = spaces.Box(0, 5, (1,))
    pi = PI(limits, error=lambda x: x, bias=np.ones(1), gain=2, reset_steps=2, rates=(3,))
    outputs = [pi(np.array([error]), step).item() for step, error in enumerate([9, 9, 0, -9])]
    assert outputs == [4, 5, 3.75, 0.75]
