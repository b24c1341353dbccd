"""The episode loop."""

import copy
import time
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, SupportsFloat

import gymnasium
import numpy as np
from gymnasium.wrappers import NormalizeReward

from kgp_rl.agents.agent import Agent
from kgp_rl.agents.policy import Policy, isolated
from kgp_rl.core.arrays import Array, snapshot
from kgp_rl.core.masks import mask_of
from kgp_rl.core.task import ENDLESS
from kgp_rl.core.transitions import Columns
from kgp_rl.errors import InputError, LogWarning
from kgp_rl.evaluation.regret import Scorer
from kgp_rl.utils.options import check

TRAINING = 0
"""The stream of seeds for the episodes that are learned from. The agent draws from stream 1."""
EVALUATION = 2
"""The stream for episodes that score a policy, so that none repeats a training episode."""


@dataclass
class Result:
    """What `train` measured. Arrays have one entry per episode, and count raw steps."""

    returns: Array
    steps: Any
    regrets: Array | None
    regret_kind: str | None
    optimal_value: float | None
    agent_seconds: float
    evaluations: dict[int, float] = field(default_factory=dict)
    """The frozen policy's mean return, by the number of episodes played before."""

    @property
    def cumulative_regret(self) -> float | None:
        return None if self.regrets is None else float(self.regrets.sum())


class Stopwatch:
    """Adds up the time spent inside `with` blocks."""

    def __init__(self) -> None:
        self.seconds = 0.0

    def __enter__(self) -> None:
        self._start = time.perf_counter()

    def __exit__(self, *_: object) -> None:
        self.seconds += time.perf_counter() - self._start


def train(
    agent: Agent,
    env: gymnasium.Env,
    episodes: int,
    *,
    reference_return: float | None = None,
    eval_every: int | None = None,
    eval_episodes: int = 5,
    callback: Callable[[Agent, Result], Any] | None = None,
) -> Result:
    """Let `agent` learn on `env` for `episodes` more episodes.

    Each episode is seeded from the agent's seed and its number. Regret comes from an oracle if
    the environment has a model, or else from `reference_return`, if it is given.

    After every `eval_every` episodes the frozen policy plays `eval_episodes`, which are not learned
    from. After each, `callback(agent, result so far)` is called, and ends the training with True.
    """
    episodes = check("episodes", episodes, int, least=1)
    check("eval_every", eval_every, int | None, least=1)
    check("eval_episodes", eval_episodes, int, least=1)
    if not (callback is None or callable(callback)):
        raise InputError(f"callback must be a function of (agent, result), not {callback!r}.")
    if isinstance(env, gymnasium.vector.VectorEnv):
        raise InputError("A vector environment is not supported. Use one from gymnasium.make.")
    scorer = Scorer(env, agent.horizon, reference_return, agent.task.discount)
    clock = Stopwatch()
    steps: list[int] = []
    returns: list[float] = []
    regrets: list[float | None] = []
    evaluations: dict[int, float] = {}

    def result() -> Result:
        return Result(
            returns=np.array(returns),
            steps=np.array(steps),
            regrets=np.array(regrets) if scorer.kind else None,
            regret_kind=scorer.kind,
            optimal_value=scorer.optimal_value,
            agent_seconds=clock.seconds,
            evaluations=evaluations.copy(),
        )

    for done, episode in enumerate(range(agent.episodes, agent.episodes + episodes), 1):
        with clock:
            agent.plan()
        rows = play(agent, env, episode, clock)
        steps.append(len(rows))
        returns.append(agent.columns.earned(rows))
        regrets.append(scorer.regret(rows, agent.columns))
        if eval_every and done % eval_every == 0:
            evaluations[done] = evaluate(agent, env, eval_episodes)
        if callback and callback(agent, result()):
            break
    with clock:
        agent.plan()
    return result()


def evaluate(agent: Agent, env: gymnasium.Env, episodes: int) -> float:
    """The mean return of the agent's frozen policy, always from the same starts."""
    with warnings.catch_warnings(action="ignore", category=LogWarning):  # it is still learning
        policy = isolated(agent.policy())
    return float(play_policy(policy, env, episodes, agent.task.seed)["return"].mean())


def play_policy(
    policy: Policy, env: gymnasium.Env, episodes: int, seed: int, scorer: Scorer | None = None
) -> dict[str, Array]:
    """Each episode's return and, if the `scorer` has one, regret."""
    columns = Columns(policy.observations, policy.task.actions)
    forecasts = bool(policy.task.exogenous)
    scores: dict[str, list[float | None]] = defaultdict(list)
    for episode in range(episodes):
        start = episode_seed(seed, episode, EVALUATION)
        steps = interact(env, policy.act, policy.horizon, start, masks=True, forecasts=forecasts)
        rows = np.array([columns.row(episode, *step) for step in steps])
        scores["return"].append(columns.earned(rows))
        if scorer and scorer.kind:
            scores["regret"].append(scorer.regret(rows, columns))
    return {name: np.array(values) for name, values in scores.items()}


def play(
    agent: Agent,
    env: gymnasium.Env,
    episode: int,
    clock: Stopwatch,
    store: Callable[[list[float]], None] | None = None,
) -> Array:
    """One episode's rows. Each goes to `store` before the agent observes it."""
    count = 0

    def act(observation: Any, step: int, mask: Any, **forecast: Any) -> Any:
        with clock:
            return agent.act(observation, step, mask, **forecast)

    start = episode_seed(agent.task.seed, episode)
    forecasts = bool(agent.task.exogenous)
    try:
        for step in interact(env, act, agent.horizon, start, masks=True, forecasts=forecasts):
            with clock:
                if step[-1] is not None:  # the next observation's mask
                    agent.use_masks()
                row = agent.columns.row(episode, *step)
            if store:
                store(row)
            with clock:
                agent.observe_row(row)
            count += 1
    except InputError as error:
        raise InputError(f"In episode {episode}, step {count}: {error}") from error.__cause__
    except Exception as error:
        error.add_note(f"This happened in episode {episode}, step {count}.")
        raise
    return np.column_stack([np.full(count, episode), agent.data.rows[-count:, 1:]])


def interact(
    env: gymnasium.Env,
    act: Callable[..., Any],
    horizon: int | None,
    seed: int,
    masks: bool = False,
    forecasts: bool = False,
) -> Iterator[tuple[Any, ...]]:
    """(step, observation, action, reward, next observation, terminated, truncated) to the end.

    With `masks`, `act` gets the environment's mask or None, and each step ends with the masks of
    its two observations. With `forecasts`, it also gets `info["forecast"]` or None.
    """
    normaliser = _reward_normaliser(env)
    observation, info = env.reset(seed=seed)
    mask = [mask_of(env, info)] if masks else []  # a list, to be passed on only if it is wanted
    for step in range(horizon or ENDLESS):
        forecast = {"forecast": info.get("forecast")} if forecasts else {}
        # An environment may reuse the array that it returned, or change the one it is given.
        before = snapshot(observation)
        action = act(observation, step, *mask, **forecast)
        observation, reward, terminated, truncated, info = env.step(copy.copy(action))
        if normaliser:
            reward = _denormalised(reward, normaliser)
        truncated = truncated or step + 1 == horizon
        next_mask = [mask_of(env, info)] if masks else []
        yield step, before, action, reward, observation, terminated, truncated, *mask, *next_mask
        mask = next_mask
        if terminated or truncated:
            return


def _reward_normaliser(env: gymnasium.Env) -> NormalizeReward | None:
    while isinstance(env, gymnasium.Wrapper):
        if isinstance(env, NormalizeReward):
            return env
        env = env.env
    return None


def _denormalised(reward: SupportsFloat, normaliser: NormalizeReward) -> float:
    """The reward of the step that the `normaliser` has just scaled.

    The learners fit all their past steps at once, so these must share one scale, as must returns
    and regrets. The last digits are rounded off, so that equal rewards are equal again.
    """
    std = np.sqrt(normaliser.return_rms.var + normaliser.epsilon)
    return float(f"{float(reward) * std:.14g}")


def episode_seed(seed: int, episode: int, stream: int = TRAINING) -> int:
    return int(np.random.SeedSequence([seed, stream, episode]).generate_state(1)[0])
