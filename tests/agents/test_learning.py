"""That the untuned default learns. benchmarks/ measures how well."""

import warnings

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces, wrappers
from support import Corridor, agent_for

from kgp_rl import train
from kgp_rl.errors import StageDependenceWarning
from kgp_rl.runs.loop import play_policy
from kgp_rl.value.scales import RIDGE

pytestmark = pytest.mark.filterwarnings("error::kgp_rl.errors.StageDependenceWarning")


def learn(env, episodes, horizon=None, **options):
    env = gymnasium.make(env) if isinstance(env, str) else env
    return train(agent_for(env, horizon, **options), env, episodes)


def trained_and_frozen(name, episodes, last, seed, **options):
    """The median return of the last training episodes, and of as many of the frozen policy."""
    env = gymnasium.make(name)
    agent = agent_for(env, seed=seed, **options)
    trained = train(agent, env, episodes).returns[-last:]
    return np.median([trained, play_policy(agent.policy(), env, last, seed=0)["return"]], 1)


@pytest.mark.parametrize(
    ("name", "episodes", "seeds", "least"),
    [("MountainCar-v0", 20, 1, -130), ("Acrobot-v1", 20, 1, -120), ("Pendulum-v1", 16, 3, -350)],
)
def test_classic_control_and_the_deployed_policy(name, episodes, seeds, least):
    runs = [trained_and_frozen(name, episodes, 10, seed) for seed in range(seeds)]
    assert np.median(runs, 0).min() > least


@pytest.mark.parametrize("name", ["kovi_proj", "kovi0", "kovi", "novi"])
def test_double_well(name):
    assert learn("kgp_rl/DoubleWell-v0", 20, agent=name).regrets[-5:].mean() < 0.1


def test_cliff_walking():
    result = learn("CliffWalking-v1", 25, 50)
    assert result.cumulative_regret < 1600
    assert result.returns[-1] == result.optimal_value == -13


def box(shape, low=-np.inf, high=np.inf, dtype=np.float32):
    return spaces.Box(low, high, shape, dtype)


@pytest.mark.parametrize(
    ("space", "wrap"),
    [
        (spaces.Discrete(15, start=-7), lambda c: c - 7),
        (box(()), np.float32),
        (box((2, 2), 0, 255, np.uint8), lambda c: np.array([[c, 3], [3, 3]], np.uint8)),
        (spaces.MultiDiscrete([4, 4]), lambda c: np.array(divmod(c, 4))),
        (spaces.MultiBinary(4), lambda c: np.array([c >> i & 1 for i in range(4)], np.int8)),
        (spaces.Tuple([spaces.Discrete(2), box((1,))]), lambda c: (c % 2, [c])),
        (
            spaces.Dict(a=box((1,)), b=spaces.Dict(c=spaces.Discrete(1))),
            lambda c: {"a": [c], "b": {"c": 0}},
        ),
    ],
)
def test_finds_a_reward_behind_small_costs_in_any_space(space, wrap):
    assert (learn(Corridor(space, wrap), 45, 20).returns[-10:] > 0.9).sum() >= 8


def test_without_the_optimism_margin_it_stays_at_the_start():
    assert learn(Corridor(), 45, 20, probe=False).returns.max() <= 0


def test_a_long_corridor():
    assert (learn(Corridor(cells=40), 40, 45).returns[-5:] > 0.9).all()


class DeepSea(gymnasium.Env):
    """Only 20 moves right in a row pay 1. Each costs 0.001, and the cell decides which is right."""

    observation_space, action_space = spaces.MultiDiscrete([21, 21]), spaces.Discrete(2)
    right = np.random.default_rng(1).integers(2, size=(20, 20))

    def reset(self, *, seed=None, options=None):
        self.depth = self.column = 0
        return np.zeros(2, int), {}

    def step(self, action):
        right = action == self.right[self.depth, self.column]
        self.depth, self.column = self.depth + 1, max(self.column + 2 * right - 1, 0)
        reward = (self.column == 20) - 0.001 * right
        return np.array([self.depth, self.column]), reward, False, False, {}


def test_a_deep_sea():
    assert learn(DeepSea(), 200, 20).returns[-20:].mean() > 0.8


def pendulum():
    return gymnasium.make("Pendulum-v1")


@pytest.mark.parametrize(
    ("make", "horizon", "shifts", "probe"),
    [
        (pendulum, 30, (0, -64, 64), False),
        (pendulum, 30, (32, 64), True),
        (DeepSea, 20, (0, -64, 64), True),
    ],
    ids=["kernel", "kernel with rewards above 0", "table"],
)
def test_a_constant_in_every_reward_changes_nothing(make, horizon, shifts, probe):
    """But where the best reward is rare and under 0, the margin looks for a termination."""

    def returns(shift):
        env = wrappers.TransformReward(make(), lambda r: r + shift)
        return learn(env, 5, horizon, probe=probe).returns - shift * horizon

    first, *others = map(returns, shifts)
    assert np.allclose(others, first, atol=1e-6)


def test_units_do_not_matter():
    plain, env = learn("kgp_rl/InertialWell-v0", 6), gymnasium.make("kgp_rl/InertialWell-v0")
    env = wrappers.TransformObservation(env, lambda o: o * [1e4, 1e-4] + [-3e5, 7], box((2,)))
    scaled = learn(wrappers.TransformReward(env, lambda r: 1e-6 * r), 6, 50)
    assert scaled.regret_kind is None
    assert np.allclose(scaled.returns, 1e-6 * plain.returns, atol=0)


@pytest.mark.parametrize("length", [0.04, 4.0])
def test_recovers_from_a_wrong_lengthscale(length):
    env = gymnasium.make("kgp_rl/DoubleWell-v0")
    agent = agent_for(env, kernel={"lengthscale": length}, learn_hyperparameters=True)
    assert train(agent, env, 20).cumulative_regret < 8
    assert 0.2 < agent.learner.planner.kernels.lengths.item() < 0.9


def test_recovers_from_a_radius_that_is_too_small():
    env = gymnasium.make("kgp_rl/GridWorld-v0")
    fixed, free = (
        agent_for(env, projection={"radius": 2.0}, learn_hyperparameters=x) for x in (None, True)
    )
    assert train(free, env, 70).cumulative_regret < 0.7 * train(fixed, env, 70).cumulative_regret
    assert (
        fixed.learner.planner.scales.radius_factor == 1 < free.learner.planner.scales.radius_factor
    )


@pytest.mark.parametrize("options", [{"kernel": {"lengthscale": 0.3}}, {"pooled": False}])
def test_whatever_is_unset_is_learned(options):
    env = gymnasium.make("kgp_rl/GridWorld-v0")
    agent = agent_for(env, **options)
    train(agent, env, 60)
    scales, kernels = agent.learner.planner.scales, agent.learner.planner.kernels
    assert scales.ridge != RIDGE
    assert scales.radius_factor != 1
    assert (kernels.lengths == 0.3).all() == ("kernel" in options)


def test_learns_to_ignore_noise():
    rng, env = np.random.default_rng(0), gymnasium.make("MountainCar-v0")
    env = wrappers.TransformObservation(env, lambda o: np.append(o, rng.normal(size=4)), box((6,)))
    agent = agent_for(env, 200)
    assert train(agent, env, 20).returns[-5:].mean() > -140
    stretch = agent.learner.planner.scales.stretch
    assert stretch[2:].min() > 3 * stretch[:2].max()


def test_warns_when_pooling_is_wrong_and_only_then():
    learn("kgp_rl/KernelMDP-v0", 180)
    staged = gymnasium.make("kgp_rl/KernelMDP-v0", stage_dependent=True)
    with pytest.warns(StageDependenceWarning, match="pooled=false"):
        learn(staged, 180)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        learn(staged, 30, pooled=False)


def test_with_many_actions_the_frozen_policy_is_as_good_as_its_agent():
    runs = [
        trained_and_frozen("kgp_rl/FourTanks-v0", 25, 5, seed, action_grid=11) for seed in range(3)
    ]
    assert np.median([frozen / trained for trained, frozen in runs]) < 1.5
