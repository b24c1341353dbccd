"""Every option that a value learner accepts changes its run."""

import dataclasses

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from support import AGENTS, agent_for, agent_taking_any, kernel

from kgp_rl import InputError, Tracking, load_agent, train
from kgp_rl.core.task import ViewConfig
from kgp_rl.gp.kernels.config import KernelConfig
from kgp_rl.utils.options import flatten
from kgp_rl.value.config import ValueConfig

pytestmark = pytest.mark.filterwarnings("ignore")


class Slope(gymnasium.Env):
    """Moves cost a little, and reaching the top pays and terminates. States may be `rounded`."""

    observation_space = spaces.Box(-3, 3, (1,), np.float64)
    action_space = spaces.Box(-1, 1, (1,), np.float64)

    def __init__(self, rounded=False):
        self.digits = 0 if rounded else 9

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = self.np_random.uniform(-0.5, 0.5, 1)
        return self.x.round(self.digits), {}

    def step(self, action):
        self.x = (self.x + 0.4 * action + self.np_random.normal(0, 0.05)).clip(-3, 3)
        at_top = bool(self.x[0] > 1.2)
        return self.x.round(self.digits), at_top - 0.01 * action[0] ** 2, at_top, False, {}


CHANGES = {
    "history": 1,
    "move_penalty": 0.1,
    "discount": 0.5,
    "ridge": 0.3,
    "reward": "separate",
    "reward_ridge": 0.3,
    "pooled": False,
    "prior_mean": "floor",
    "exploration": "sample",
    "probe": False,
    "refresh": False,
    "repeat": 2,
    "lookahead": 2,
    "impatience": 0.9,
    "action_grid": 2,
    "action_sharing": 0.1,
    "learn_hyperparameters": False,
    "rescale_kernel": True,
    "model": "reference",
    "max_points": 4,
    "warm_start": 3,
    "plan_every": 3,
    "buffer": 5,
    "textbook": True,
    "value_step": lambda values, stage: values / 2,
    "value_ridge": 1.0,
    "projection.solver": "cvxpylayers",
    "projection.radius": 0.01,
    "projection.grow_radius": True,
    "projection.optimistic": True,
    "projection.anchors": "grid",
    "projection.max_anchors": 2,
    "projection.weights": "visits",
    "network.width": 8,
    "network.activation": "relu",
    "network.input_scale": 2.0,
    "network.output_scale": 10.0,
    "epsilon.start": 1.0,
    "epsilon.decay": 0.1,
    "epsilon.end": 0.9,
    "kernel.name": "rbf",
    "kernel.lengthscale": 0.05,
    "kernel.degree": 3,
    "kernel.activation": "sine",
    "value_kernel.name": "matern12",
    "value_kernel.lengthscale": 0.05,
    "value_kernel.degree": 3,
    "value_kernel.activation": "sine",
    "beta.name": "log",
    "beta.scale": 3.0,
}


def outcome(rounded=False, **options):
    """All that a user could see of a short run. None if it is refused."""
    env = Slope(rounded)
    try:
        agent = agent_for(env, 6, planned_episodes=8, **options)
    except InputError as error:
        assert len(str(error)) < 160
        return None
    seen = []
    for _ in range(8):
        train(agent, env, 1)
        if options["agent"] != "random":
            seen += agent.stage(0).value(torch.zeros(1, agent.view.task.observations.size)).tolist()
    return seen, agent.data.rows.tolist()


def with_change(options, key, value):
    group, _, inner = key.partition(".")
    return options | {group: options.get(group, {}) | {inner: value} if inner else value}


def test_the_changes_cover_every_option():
    keys = {*flatten(dataclasses.asdict(ValueConfig()))} - {"name"}
    keys |= {
        f"{group}.{key}" for group in ("kernel", "value_kernel") for key in vars(KernelConfig())
    }
    assert keys <= set(CHANGES)


@pytest.mark.parametrize("own_kernel", [False, True])
@pytest.mark.parametrize("name", AGENTS)
def test_each_option_changes_the_run_or_is_refused(name, own_kernel):
    options = {"agent": name}
    changes = dict(CHANGES)
    if name == "random":
        # These pose the task. They change the data as every learner sees them, and the regret.
        changes = {key: value for key, value in changes.items() if key not in vars(ViewConfig())}
    if own_kernel:
        usual = outcome(**options)
        options["kernel"] = kernel("rbf", 0.5)
        changes = {key: value for key, value in changes.items() if not key.startswith("kernel.")}
        assert outcome(**options) != usual
        if name in ("lsvi_ucb", "ucbvi", "novi", "random"):
            assert outcome(**options) is None
            return
    if name == "lsvi_ucb":
        changes["learn_hyperparameters"] = True  # by default its linear kernel learns none
    # Some options matter only where states recur, the top is reached or the ball binds.
    settings = [{}, {"rounded": True}, {"seed": 1}]
    if name == "kovi_proj":
        settings.append({"projection": {"radius": 0.5}})
    for setting in settings:
        unchanged = outcome(**options | setting)
        assert unchanged is not None
        changes = {
            key: value
            for key, value in changes.items()
            if outcome(**with_change(options | setting, key, value)) == unchanged
        }
    assert changes == {}


@pytest.mark.parametrize(
    ("name", "options", "key"),
    [
        ("FrozenLake-v1", {"kernel": "rbf"}, "kernel.name"),
        ("FrozenLake-v1", {"lookahead": 3}, "agent.lookahead"),
        ("FrozenLake-v1", {"max_points": 30}, "agent.max_points"),
        ("FrozenLake-v1", {"action_sharing": 0.9}, "agent.action_sharing"),
        ("FrozenLake-v1", {"agent": "auto", "depth": 9}, "agent.depth"),
        ("CartPole-v1", {"agent": "novi", "kernel": "matern32"}, "kernel.name"),
        ("CartPole-v1", {"agent": "gp_mpc", "exploration": "sample", "beta": 2}, "beta"),
        ("Pendulum-v1", {"agent": "gp_mpc", "solver": "sqp", "beta": 2}, "beta"),
        ("Pendulum-v1", {"agent": "auto", "objective": Tracking([0], [1]), "beta": 2}, "beta"),
        ("CartPole-v1", {"action_grid": 5}, "agent.action_grid"),
        ("CartPole-v1", {"agent": "auto", "epsilon": {"end": 0.1}}, "agent.epsilon.end"),
        ("CartPole-v1", {"agent": "auto", "deadline": 1, "ridge": 0.1}, "agent.ridge"),
        ("CartPole-v1", {"agent": "gp_mpc", "kernel": "rbf"}, "kernel"),
        ("CartPole-v1", {"beta": {"name": "spectral", "tau": 0.1}}, "beta.tau"),
        ("CartPole-v1", {"agent": "random", "reward_fn": lambda *_: 0}, "agent.reward"),
    ],
)
def test_what_the_task_or_another_option_rules_out_is_refused(name, options, key):
    with pytest.raises(InputError, match=f"Leave out {key}. It would have no effect, since"):
        agent_for(gymnasium.make(name), **options)


def test_switching_off_what_is_off_already_is_accepted():
    env = gymnasium.make("FrozenLake-v1")
    off = {"impatience": 0, "lookahead": None, "action_sharing": 0, "refresh": False}
    agents = [agent_for(env, 9, pooled=False, **more) for more in ({}, off)]
    for agent in agents:
        train(agent, env, 3)
    assert np.array_equal(*(agent.data.rows for agent in agents))


def test_a_value_kernel_follows_the_kernel_in_all_that_it_does_not_set():
    same, other = (
        outcome(agent="kovi_proj", kernel="polynomial", value_kernel=own)
        for own in ({"name": "polynomial", "degree": 3}, {"degree": 3})
    )
    assert same == other != outcome(agent="kovi_proj", kernel="polynomial")


def test_a_saved_agent_with_an_option_that_has_no_effect_still_loads(tmp_path):
    env = Slope()
    agent = agent_taking_any(env, 6, agent="lsvi_eps", beta="log")
    train(agent, env, 2)
    agent.save(tmp_path / "agent.pt")
    assert train(load_agent(tmp_path / "agent.pt"), env, 1).returns == train(agent, env, 1).returns
