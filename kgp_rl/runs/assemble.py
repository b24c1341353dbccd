"""From a run's options to its environment and its agent."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import gymnasium

from kgp_rl.agents.agent import Agent
from kgp_rl.agents.factory import unplanned_agent
from kgp_rl.agents.loading import saved_kernels
from kgp_rl.core.task import DECLARATIONS, FUNCTIONS, DeclaredBounds
from kgp_rl.core.tracking import Tracking
from kgp_rl.errors import InputError
from kgp_rl.evaluation.oracle import time_limit
from kgp_rl.runs.config import EnvConfig, RunConfig, TrackingConfig
from kgp_rl.runs.modules import find_by_name
from kgp_rl.runs.seeding import Stream, seed_globals
from kgp_rl.runs.unused import Typed, reset, untouched, unused_by_the_run

Instantiate = Callable[[dict[str, Any]], Any]
"""Makes the object that a mapping with a `_target_` describes."""


def make_env(config: EnvConfig, seed: int) -> tuple[gymnasium.Env, int]:
    """The environment and its horizon."""
    assert config.id is not None
    seed_globals(seed, Stream.ENVIRONMENT)
    try:
        # Our own checks name the episode, the step and the field, which Gymnasium's do not.
        env = gymnasium.make(
            config.id, max_episode_steps=config.horizon, disable_env_checker=True, **config.kwargs
        )
    except Exception as error:
        cause = str(error).split(" was raised from the environment creator")[0]
        raise InputError(f"Could not make env.id={config.id}: {cause}") from None
    registered_limit = env.spec.max_episode_steps if env.spec else None
    horizon = config.horizon or registered_limit or time_limit(env)
    if not horizon:
        env.close()
        raise InputError(
            f"{config.id} has no time limit. Set env.horizon, such as env.horizon=100."
        )
    return env, horizon


def find_functions(config: EnvConfig) -> dict[str, Any]:
    """The user's functions, each None unless it is named."""
    found = {}
    for key in FUNCTIONS:
        name = getattr(config, key)
        found[key] = find_by_name(name, f"env.{key}={name}") if name else None
    if config.tracking != TrackingConfig():
        if config.objective:
            raise InputError("env.tracking is an objective. Leave out either it or env.objective.")
        found["objective"] = Tracking(**vars(config.tracking))
    return found


def own_part(options: Any, instantiate: Instantiate) -> Any:
    """The user's object if `options` names one, and otherwise `options` as they are."""
    return instantiate(options) if isinstance(options, dict) and "_target_" in options else options


def new_agent(
    config: RunConfig, env: gymnasium.Env, horizon: int, instantiate: Instantiate, typed: Typed
) -> tuple[Agent, dict[str, Any]]:
    """The agent, and the options that it has left out. Those get their defaults in `config`."""
    left_out: dict[str, Any] = {}
    while True:  # leaving out one option can make another useless
        agent = assemble_agent(config, env, horizon, instantiate)
        count = len(left_out)
        for option in (*agent.learner.unused_options, *unused_by_the_run(config, env)):
            given = reset(config, option.key)
            if given and typed.insists_on(option):
                raise option.refusal()
            left_out |= given
        if len(left_out) == count:
            return agent, left_out


def assemble_agent(
    config: RunConfig,
    env: gymnasium.Env,
    horizon: int,
    instantiate: Instantiate,
    saved_recipe: dict[str, Any] | None = None,
) -> Agent:
    """It has not planned yet. Kernels of the user's own get any weights in the `saved_recipe`."""
    seed_globals(config.seed, Stream.AGENT)
    is_own = "_target_" in config.agent
    options = _own_learner(config, instantiate) if is_own else _built_in(config, env, instantiate)
    if saved_recipe and not is_own:
        with suppress(InputError):  # the kernel's code has changed, so the run learns again
            options |= saved_kernels(saved_recipe, options)
    return unplanned_agent(
        env.observation_space,
        env.action_space,
        None if config.env.endless else horizon,
        seed=config.seed,
        planned_episodes=config.planned_episodes,
        device=config.device,
        **find_functions(config.env),
        **{key: getattr(config.env, key) for key in (*vars(DeclaredBounds()), *DECLARATIONS)},
        **options,
    )


def _own_learner(config: RunConfig, instantiate: Instantiate) -> dict[str, Any]:
    for group in ("kernel", "value_kernel", "beta"):
        if getattr(config, group) != untouched(group, {}):
            raise InputError(f"Your own learner does not get {group}. Give it +agent.KEY=VALUE.")
    options = dict(config.agent)
    kind = instantiate({"_target_": options.pop("_target_"), "_partial_": True}).func
    return {"agent": kind, **options}


def _built_in(config: RunConfig, env: gymnasium.Env, instantiate: Instantiate) -> dict[str, Any]:
    options = dict(config.agent)
    beta = dict(config.beta)
    plant = env.unwrapped
    if options.get("value_step"):
        options["value_step"] = own_part(options["value_step"], instantiate)
    if options.get("rescale_kernel", False) is None:
        # A kernel named on the command line is untrained, so it knows nothing of the units.
        options["rescale_kernel"] = True
    if beta.get("name") == "cme" and beta.get("embedding_norm") is None:
        beta["embedding_norm"] = getattr(plant, "embedding_norm", None)
    if options.get("reward") == "known":
        if not hasattr(plant, "expected_reward"):
            raise InputError(
                f"agent.reward=known needs a method expected_reward(states, actions, step), which "
                f"{config.env.id} lacks. Set agent.reward=learned."
            )
        options["reward_fn"] = plant.expected_reward
    parts = {"kernel": config.kernel, "value_kernel": config.value_kernel, "beta": beta}
    options["agent"] = options.pop("name")
    return options | {key: own_part(part, instantiate) for key, part in parts.items()}
