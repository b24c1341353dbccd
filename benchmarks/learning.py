"""How well the untuned default learns."""

from common import (
    THRESHOLDS,
    arguments,
    build,
    gym,
    mean,
    median,
    over,
    row,
    steps_to,
)

# isort: split
import numpy as np

from kgp_rl import train
from kgp_rl.runs.loop import episode_seed, interact, play_policy


def hundred_episodes(name, seed):
    agent, env, episodes = build(gym(name), seed)
    trained = train(agent, env, episodes)
    return steps_to(THRESHOLDS[name], trained.returns, trained.steps), trained.returns


def control(seeds):
    row("task", "median steps", "seeds that stay", "episodes 51-100", "last 10")
    for name, threshold in THRESHOLDS.items():
        steps, returns = map(np.array, zip(*over(seeds, hundred_episodes, name), strict=True))
        late = returns[:, 50:].mean(1)
        stay = f"{(late >= threshold).sum()} of {len(seeds)}"
        row(name, median(steps), stay, mean(late), mean(returns[:, -10:].mean(1)))


def steering_score(name, dimensions, seed):
    """The share of the way from a random policy to the greedy controller, in episodes 31-40."""
    task = f"{gym('tasks:Steering-v0')} +env.kwargs.dimensions={dimensions}"
    agent, env, _ = build(f"{task} agent={name}", seed)
    rng, learned = np.random.default_rng(seed), train(agent, env, 40).returns[-10:].mean()

    def score(act):
        starts = [episode_seed(seed, episode) for episode in range(30, 40)]
        return np.mean([sum(step[3] for step in interact(env, act, 40, start)) for start in starts])

    random = score(lambda x, _: rng.integers(2 * dimensions))
    greedy = score(lambda x, _: 2 * np.abs(x).argmax() + (x[np.abs(x).argmax()] < 0))
    return (learned - random) / (greedy - random)


def dimensions(seeds):
    for name, sizes in (("kovi_proj", (2, 4, 6, 8, 12)), ("auto", (12,))):
        row(name, *(mean(over(seeds[:4], steering_score, name, d), 2) for d in sizes))


def old_controller(name, rng):
    """Crude rules that act at random one time in five, and never hold an action."""
    rule = {
        "MountainCar-v0": lambda s: 2 * int(s[1] > 0),
        "CartPole-v1": lambda s: int(s @ [0.3, 0.8, 10, 2] > 0),
        "Acrobot-v1": lambda s: 2 * int(s[5] > 0),
        "Pendulum-v1": lambda s: np.clip(
            [
                -8 * s[1] - 2 * s[2]
                if s[0] > 0.85
                else np.copysign(6, s[2]) * (1 - s[0] - s[2] ** 2 / 30)
            ],
            -2,
            2,
        ),
    }[name]
    return lambda space: lambda state, _: space.sample() if rng.random() < 0.2 else rule(state)


def from_a_log(name, seed):
    (agent, env, _), total = build(gym(name), seed), 0.0
    env.action_space.seed(seed)
    act = old_controller(name, np.random.default_rng(seed))(env.action_space)
    for episode in range(20):
        for step, *transition, ended, cut in interact(
            env, act, agent.horizon, episode_seed(seed, episode)
        ):
            agent.observe(*transition, step=step, terminated=ended, truncated=cut)
            total += transition[2]
    return total / 20, play_policy(agent.policy(pessimistic=True), env, 10, seed)["return"].mean()


def offline(seeds):
    row("task", "old controller", "fitted policy")
    for name in THRESHOLDS:
        row(name, *map(mean, zip(*over(seeds[:4], from_a_log, name), strict=True)))


if __name__ == "__main__":
    arguments(__doc__, (control, dimensions, offline))
