"""Time and memory, each beside a baseline from the same run. Leave the machine idle."""

from common import CLIFF, arguments, build, gym, row

# isort: split
import tempfile
import time
import timeit
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import gpytorch
import gymnasium
import numpy as np
import paper_recipe
import psutil
import torch
from releases import process, side_by_side

from kgp_rl import RKHSProjection, load_agent, train
from kgp_rl.runs.loop import interact
from kgp_rl.value import regressions
from kgp_rl.value.surrogates.base import Lookup, Surrogate, pair_with_actions


def recipe(seeds):
    start = time.perf_counter()
    paper_recipe.run(seed=0, episodes=100)
    baseline = time.perf_counter() - start
    ours = np.median(
        [process("experiment=paper_double_well")[2][0]["agent_seconds"] for _ in range(3)]
    )
    row("paper preset", f"{ours:.2f} s", f"{baseline:.1f} s", f"1/{baseline / ours:.0f}")


def releases(seeds):
    """The medians of nine runs of the working tree, and of nine of a release."""
    for words, release, keys in (
        (["experiment=paper_double_well"], "2b252f4", ("agent_seconds", "regret")),
        ([], "407764f", ("seconds", "gigabytes")),
    ):
        now, then = side_by_side(words, (None, release), 9)
        for key in keys:
            ratio = f"1/{then[key] / now[key]:.2f}"
            row(*words, release, key, f"{now[key]:.3g}", f"{then[key]:.3g}", ratio)


def projection(seeds):
    kernel = gpytorch.kernels.RBFKernel().double().requires_grad_(False)
    kernel.lengthscale = torch.tensor(paper_recipe.STATE_LENGTH, dtype=torch.float64)
    x = paper_recipe.ANCHORS
    project = RKHSProjection(kernel, torch.tensor(x), paper_recipe.RADIUS)
    for name, values in (("ball", 2 + np.sin(2 * x)), ("ball and box", 2 * np.sin(2 * x) + 0.5)):
        target = torch.tensor(values)
        assert (project(target).values.min() < 0) == (name != "ball")
        slow = min(timeit.repeat(lambda v=values: paper_recipe.project(v, 40), number=3)) / 3
        fast = min(timeit.repeat(lambda v=target: project(v, 0.0, 40.0), number=200)) / 200
        row(name, f"{1e3 * fast:.2f} ms", f"{1e3 * slow:.1f} ms", f"1/{slow / fast:.0f}")


def long_run(seeds):
    """The mean time of the 20 episodes after 10,000 CartPole steps, and of those after 100,000."""
    (agent, env, _), steps, seconds = build(gym("CartPole-v1"), 0), 0, []
    for mark in (10_000, 100_000):
        while steps < mark:
            steps += train(agent, env, 1).steps.sum()
        window = train(agent, env, 20)
        steps, seconds = steps + window.steps.sum(), [*seconds, window.agent_seconds / 20]
    memory = psutil.Process().memory_info().rss / 1e9
    row(
        "episode",
        *(f"{s:.2f} s" for s in seconds),
        f"{seconds[1] / seconds[0]:.2f}",
        f"{memory:.2f} GB",
    )
    policy, state = agent.policy(), env.reset(seed=0)[0]
    acting = timeit.timeit(lambda: policy.act(state, 0), number=1000)
    row("policy.act", f"{acting:.2f} ms")


def long_episode(seeds):
    """The mean time of a step in one episode of 100,000, over the 5,000 before each mark."""
    for name in ("kovi_proj", "kovi", "auto"):
        agent, env, _ = build(f"env=heater env.horizon=100000 agent={name}", 0)
        train(agent, gymnasium.wrappers.TimeLimit(env, 200), 2)
        times = [time.perf_counter()]
        for step, *transition, ended, cut in interact(env, agent.act, agent.horizon, 0):
            agent.observe(*transition, step=step, terminated=ended, truncated=cut)
            times.append(time.perf_counter())
        early, late = ((times[mark] - times[mark - 5000]) / 5 for mark in (10_000, 100_000))
        row(name, f"{late:.3f} ms", f"{early:.3f} ms", f"{late / early:.2f}")


def checkpoint(seeds):
    for task, episodes in (("env=double_well", 100), (gym("CartPole-v1"), 60)):
        agent, env, _ = build(task, 0)
        training = train(agent, env, episodes).agent_seconds
        with tempfile.TemporaryDirectory() as folder:
            agent.save(path := Path(folder, "agent.pt"))
            loading = fastest(lambda p=path: load_agent(p), 1)
        row(task, f"{loading:.3f} s", f"{training:.1f} s", f"1/{training / loading:.0f}")


def fastest(call, number=20):
    return min(timeit.repeat(call, number=number, repeat=3)) / number


def fast_paths(seeds):
    """Each second copy of the posterior, against the plain route to the same numbers."""

    def compare(name, fast, plain, number=20):
        with torch.inference_mode():
            quick, slow = fastest(fast, number), fastest(plain, number)
        row(name, f"{1e3 * quick:.3f} ms", f"{1e3 * slow:.3f} ms", f"1/{slow / quick:.1f}")

    def trained(task, episodes):
        agent, env, _ = build(task, 0)
        train(agent, env, episodes)
        stage = agent.learner.plan.stages[0]
        return agent, stage, stage.surrogate

    def lookups(name, agent, stage, gp):
        state, weights = agent.data.states[0], stage.weights[None]
        fast, plain = gp.lookup(weights), Lookup(gp, weights)
        compare(name, lambda: fast.predict(state, 0), lambda: plain.predict(state, 0))

    agent, stage, gp = trained("env=inertial_well", 12)
    lookups("one state, kernel", agent, stage, gp)
    states = stage.nodes.states
    pairs = pair_with_actions(states, agent.learner.setup.grid).flatten(0, 1)
    compare("all actions", lambda: gp.query(states), lambda: gp.mean_std(pairs))
    lookups("one state, table", *trained(CLIFF, 10))

    agent, stage, gp = trained(gym("CartPole-v1"), 40)
    data = agent.learner.batch()
    Surrogate.update(gp, data, data, stage.nodes)
    compare(
        "inducing sums",
        lambda: gp.fit(stage.value, 0.0, 0),
        lambda: gp.factor.weights(data.inputs, gp.targets(stage.value, 0.0)),
        3,
    )

    def paper(limit):
        with mock.patch.object(regressions, "MAX_BATCHED", limit):
            trained("experiment=paper_double_well", 100)

    compare("batched stages", lambda: paper(200), lambda: paper(-1), 1)


def sweep(seeds):
    """Twenty runs in turn and through joblib. Two separate sweeps show what the machine allows."""

    def seconds(runs, launcher="basic"):
        return process("-m", f"seed=range({runs})", f"hydra/launcher={launcher}")[0]

    serial, parallel = seconds("20"), seconds("20", "joblib")
    with ThreadPoolExecutor() as pool:
        halves = max(pool.map(seconds, ("0,10", "10,20")))
    for name, taken in (("joblib", parallel), ("two halves at once", halves)):
        row(name, f"{taken:.0f} s", f"{serial:.0f} s", f"{serial / taken:.2f}")


def log(seeds):
    rng, seconds = np.random.default_rng(0), []
    with tempfile.TemporaryDirectory() as folder:
        for size in (100_000, 1_000_000):
            agent, path = build("env=double_well", 0)[0], Path(folder, "log.csv")
            x, pushes = rng.uniform(-2, 2, size), rng.integers(3, size=size)
            after = paper_recipe.drift(x, pushes - 1) + 0.07 * rng.normal(size=size)
            hit = np.abs(after - 1) < 0.1
            rows = [*divmod(np.arange(size), 40), x, pushes, hit - 0.01, after, hit, 0 * x]
            np.savetxt(
                path,
                np.transpose(rows),
                "%.8g",
                ",",
                header=",".join(agent.columns.names),
                comments="",
            )
            reading = timeit.timeit(lambda a=agent, p=path: a.observe_log(p), number=1)
            seconds.append(
                (reading, timeit.timeit(lambda a=agent: a.policy(pessimistic=True), number=1))
            )
    for name, small, large in zip(("read", "fit"), *seconds, strict=True):
        row(name, f"{small:.1f} s", f"{large:.1f} s", f"{large / small:.1f}")


if __name__ == "__main__":
    parts = recipe, releases, projection, long_run, long_episode, checkpoint, fast_paths, sweep, log
    arguments(__doc__, parts)
