"""An exported controller, compiled with the system's cc and called like a policy."""

import ctypes
import subprocess
from pathlib import Path

import numpy as np

STRICT = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror"]


class Compiled:
    def __init__(self, policy, path, flags=("-O1",)):
        self.facts, library = policy.export(path), path.with_suffix(".so")
        command = ["cc", *STRICT, *flags, "-shared", "-fPIC", path, "-o", library, "-lm"]
        subprocess.run(command, check=True)
        loaded, prefix = ctypes.CDLL(str(library)), self.facts["prefix"]
        self.reset, self.step = (getattr(loaded, f"{prefix}_{name}") for name in ("reset", "step"))
        self.memory, self.size = (ctypes.c_char * self.facts["memory"])(), policy.task.actions.size

    def act(self, observation, step, forecast=None, applied=None):
        if not step:
            self.reset(self.memory)
        if forecast is not None:  # a row that is not finite ends it
            blank = np.full((self.facts["ahead"], forecast.shape[1]), np.nan)
            forecast = np.vstack([forecast, blank])
        given = [x if x is None else np.array(x, float) for x in (observation, forecast, applied)]
        action = np.zeros(self.size)
        self.status = self.step(
            self.memory, *(x if x is None else x.ctypes for x in (*given, action))
        )
        return action


class Recorder:
    """It acts as its policy does, and can replay those steps through the exported C."""

    def __init__(self, policy):
        self.policy, self.inputs, self.outputs = policy, [], []

    def act(self, observation, step, forecast=None, applied=None):
        action = self.policy.act(observation, step, forecast=forecast, applied=applied)
        self.inputs.append((step, np.array(observation), forecast, applied))
        self.status = self.policy.status
        self.outputs.append([*action, self.status])
        return action

    def replayed(self, folder, flags, times=1):
        """(times, steps, actions + 3), as replay.c writes them."""
        self.facts, task = self.policy.export(folder / "loop.c"), self.policy.task
        sources = Path(__file__).with_name("replay.c"), folder / "loop.c"
        command = ["cc", *STRICT, *flags, "-I", folder, *sources, "-o", folder / "replay", "-lm"]
        subprocess.run(command, check=True)
        size, rows = self.facts["ahead"] * len(task.exogenous) + 1, []
        for step, observation, forecast, applied in self.inputs:
            ahead = np.r_[[] if forecast is None else forecast.ravel(), [np.nan] * size][:size]
            applied = [np.nan] * task.actions.size if applied is None else applied
            rows.append(np.r_[step, forecast is not None, observation, ahead, applied])
        given = np.array(rows).tobytes() * times
        done = subprocess.run([folder / "replay"], input=given, stdout=subprocess.PIPE, check=True)
        return np.frombuffer(done.stdout).reshape(times, len(rows), -1)
