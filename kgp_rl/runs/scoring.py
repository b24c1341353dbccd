"""Scoring a frozen policy."""

import logging
import pkgutil

from gpytorch.kernels import Kernel
from scipy import stats

from kgp_rl.agents.loading import load_policy
from kgp_rl.agents.policy import Policy
from kgp_rl.errors import InputError
from kgp_rl.evaluation.regret import Scorer
from kgp_rl.runs.assemble import Instantiate, find_functions, make_env, own_part
from kgp_rl.runs.config import RunConfig
from kgp_rl.runs.folder import RunFolder
from kgp_rl.runs.launch import resume_command
from kgp_rl.runs.loop import play_policy
from kgp_rl.runs.seeding import Stream, seed_globals
from kgp_rl.storage import files
from kgp_rl.utils.options import check

log = logging.getLogger("kgp_rl")


def score_run(
    folder: RunFolder, config: RunConfig, instantiate: Instantiate, episodes: int, seed: int
) -> dict[str, tuple[float, float]]:
    """The mean return and, if there is one, regret, each with half its 95% Student interval."""
    check("--episodes", episodes, int, least=2)
    check("--seed", seed, int, least=0)
    policy = policy_of(folder, config, instantiate)
    with make_env(config.env, config.seed)[0] as env:
        scorer = Scorer(env, policy.horizon, config.env.reference_return, policy.task.discount)
        seed_globals(config.seed, Stream.EVALUATION, seed)
        scores = play_policy(policy, env, episodes, seed, scorer)
    quantile = stats.t.ppf(0.975, episodes - 1)
    return {name: (x.mean(), quantile * stats.sem(x)) for name, x in scores.items()}


def policy_of(folder: RunFolder, config: RunConfig, instantiate: Instantiate) -> Policy:
    """The run's policy, with the user's code that its options name."""
    if not folder.policy.exists():
        raise InputError(
            f"{folder.path} has no policy yet. Finish it with: {resume_command(folder)}"
        )
    summary = folder.read_summary()
    finished = summary.get("status") == "finished" and summary.get("episodes") == config.episodes
    if summary and not finished:
        message = "%s is from before the run was extended, and lacks its later episodes. Run: %s"
        log.warning(message, folder.policy, resume_command(folder))
    kernel = own_part(config.kernel, instantiate)
    own = {"kernel": kernel if isinstance(kernel, Kernel) else None}
    if "_target_" in config.agent:
        own["controller"] = pkgutil.resolve_name(files.read(folder.policy, "policy")["controller"])
    return load_policy(folder.policy, **find_functions(config.env), **own)
