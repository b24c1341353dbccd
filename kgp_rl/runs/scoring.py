"""Scoring a frozen policy."""

import pkgutil

import gymnasium
import numpy as np
from gpytorch.kernels import Kernel
from scipy import stats

from kgp_rl.agents.loading import load_policy
from kgp_rl.agents.policy import Policy
from kgp_rl.core import files
from kgp_rl.core.options import check
from kgp_rl.core.transitions import Columns
from kgp_rl.errors import InputError
from kgp_rl.evaluation.regret import Scorer
from kgp_rl.runs.assemble import Instantiate, find_objective, make_env, own_part
from kgp_rl.runs.config import RunConfig
from kgp_rl.runs.folder import RunFolder
from kgp_rl.runs.launch import resume_command
from kgp_rl.runs.loop import EVALUATION, episode_seed, interact, score


def score_run(
    folder: RunFolder, config: RunConfig, instantiate: Instantiate, episodes: int, seed: int
) -> dict[str, tuple[float, float]]:
    """The mean return and, if there is one, regret, each with half its 95% Student interval."""
    check("--episodes", episodes, int, least=2)
    check("--seed", seed, int, least=0)
    if not folder.policy.exists():
        raise InputError(
            f"{folder.path} has no policy yet. Finish it with: {resume_command(folder)}"
        )
    kernel = own_part(config.kernel, instantiate)
    own = {"kernel": kernel if isinstance(kernel, Kernel) else None}
    if "_target_" in config.agent:
        own["controller"] = pkgutil.resolve_name(files.read(folder.policy, "policy")["controller"])
    policy = load_policy(folder.policy, objective=find_objective(config.env), **own)
    with make_env(config.env)[0] as env:
        scores = play_policy(policy, env, episodes, seed, config.env.reference_return)
    quantile = stats.t.ppf(0.975, episodes - 1)
    return {name: (x.mean(), quantile * stats.sem(x)) for name, x in scores.items()}


def play_policy(
    policy: Policy, env: gymnasium.Env, episodes: int, seed: int, reference: float | None = None
) -> dict[str, np.ndarray]:
    """Each episode's return and, if there is one, regret."""
    scorer = Scorer(env, policy.horizon, reference)
    columns = Columns(policy.task.observations, policy.task.actions)
    scores = []
    for episode in range(episodes):
        steps = interact(env, policy.act, policy.horizon, episode_seed(seed, episode, EVALUATION))
        scores.append(
            score(scorer, columns, np.array([columns.row(episode, *step) for step in steps]))
        )
    returns, regrets = map(np.array, zip(*scores, strict=True))
    return {"return": returns, "regret": regrets} if scorer.kind else {"return": returns}
