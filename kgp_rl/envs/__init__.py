"""The built-in environments. Importing this package registers them with Gymnasium."""

import gymnasium

from kgp_rl.envs.model import Dynamics, Model

__all__ = ["Dynamics", "Model"]

for _name, _entry, _horizon in (
    ("DoubleWell", "wells:DoubleWell", 40),
    ("InertialWell", "wells:InertialWell", 50),
    ("GridWorld", "gridworld:GridWorld", 10),
    ("KernelMDP", "kernel_mdp:KernelMDP", 5),
    ("SwingUp", "swing_up:SwingUp", 40),
    ("Heater", "process:Heater", 60),
    ("SlowHeater", "process:SlowHeater", 60),
    ("Zones", "process:Zones", 40),
    ("FourTanks", "process:FourTanks", 50),
    ("Reactor", "process:Reactor", 50),
    ("Linear", "process:Linear", 50),
    ("Room", "scheduled:Room", 150),
    ("Column", "scheduled:Column", 150),
    ("Crane", "scheduled:Crane", 150),
):
    gymnasium.register(f"kgp_rl/{_name}-v0", f"kgp_rl.envs.{_entry}", max_episode_steps=_horizon)
