"""From a run's options to its environment and its agent."""

from collections.abc import Callable
from typing import Any

import gymnasium

from kgp_rl.agents.agent import Agent
from kgp_rl.agents.factory import make_agent
from kgp_rl.errors import InputError
from kgp_rl.experiment.config import EnvConfig, RunConfig
from kgp_rl.planning.config import DeclaredBounds

Instantiate = Callable[[dict[str, Any]], Any]
"""Makes the object that a mapping with a `_target_` describes."""


def make_env(config: EnvConfig) -> tuple[gymnasium.Env, int]:
    """The environment and its horizon."""
    assert config.id is not None
    try:
        # Our own checks name the episode, the step and the field, which Gymnasium's do not.
        env = gymnasium.make(
            config.id, max_episode_steps=config.horizon, disable_env_checker=True, **config.kwargs
        )
    except Exception as error:
        cause = str(error).split(" was raised from the environment creator")[0]
        raise InputError(f"Could not make env.id={config.id}: {cause}") from None
    horizon = config.horizon or (env.spec and env.spec.max_episode_steps)
    if not horizon:
        raise InputError(
            f"{config.id} has no time limit. Set env.horizon, such as env.horizon=100."
        )
    return env, horizon


def own_part(options: Any, instantiate: Instantiate) -> Any:
    """The user's object if `options` names one, and otherwise `options` as they are."""
    return instantiate(options) if isinstance(options, dict) and "_target_" in options else options


def assemble_agent(
    config: RunConfig, env: gymnasium.Env, horizon: int, instantiate: Instantiate
) -> Agent:
    options, beta, plant = dict(config.agent), dict(config.beta), env.unwrapped
    options["value_step"] = own_part(options.get("value_step"), instantiate)
    if options.get("rescale_kernel") is None:
        # A kernel named on the command line is untrained, so it knows nothing of the units.
        options["rescale_kernel"] = True
    if beta.get("name") == "cme" and beta.get("embedding_norm") is None:
        beta["embedding_norm"] = getattr(plant, "embedding_norm", None)
    reward_fn = None
    if options.get("reward") == "known":
        reward_fn = getattr(plant, "expected_reward", None)
        if reward_fn is None:
            raise InputError(
                f"agent.reward=known needs a method expected_reward(states, actions, step), which "
                f"{config.env.id} lacks. Set agent.reward=learned."
            )
    return make_agent(
        env.observation_space,
        env.action_space,
        horizon,
        config.seed,
        agent=options.pop("name"),
        kernel=own_part(config.kernel, instantiate),
        value_kernel=own_part(config.value_kernel, instantiate),
        beta=own_part(beta, instantiate),
        reward_fn=reward_fn,
        planned_episodes=config.planned_episodes,
        device=config.device,
        **{key: getattr(config.env, key) for key in vars(DeclaredBounds())},
        **options,
    )
