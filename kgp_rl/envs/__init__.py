"""The built-in environments. Importing this package registers them with Gymnasium."""

import gymnasium

for _name, _entry, _horizon in (
    ("DoubleWell", "wells:DoubleWell", 40),
    ("InertialWell", "wells:InertialWell", 50),
    ("GridWorld", "gridworld:GridWorld", 10),
    ("KernelMDP", "kernel_mdp:KernelMDP", 5),
):
    gymnasium.register(f"kgp_rl/{_name}-v0", f"kgp_rl.envs.{_entry}", max_episode_steps=_horizon)
