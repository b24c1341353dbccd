"""From three logged episodes of a PI to a better controller, in Python and as column.c."""

import gymnasium

from kgp_rl import make_agent

plant = gymnasium.make("kgp_rl.envs:kgp_rl/Column-v0")
horizon = plant.spec.max_episode_steps
pi = plant.unwrapped.controller()
declarations = plant.unwrapped.declarations  # the set-points, and what else is known of the loop
agent = make_agent(
    plant.observation_space, plant.action_space, horizon, agent="auto", **declarations
)


def cost(act, seed, logged=False):
    """The cost of one episode under `act`. If it is `logged`, the agent learns from it."""
    state, _ = plant.reset(seed=seed)
    total = 0.0
    for step in range(horizon):
        action = act(state, step)
        after, reward, _, truncated, _ = plant.step(action)
        if logged:
            agent.observe(state, action, reward, after, step=step, truncated=truncated)
        state = after
        total -= reward
    return total


for seed in range(3):
    cost(pi, seed, logged=True)
policy = agent.policy()
print(f"PI: {cost(pi, 9):.1f}")
print(f"policy: {cost(policy.act, 9):.1f}")
policy.export("column.c")
