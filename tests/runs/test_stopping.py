"""A stopped sweep closes every plant, and a run leaves its simulators' signals alone."""

import multiprocessing
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress

import pytest
from support import summary

from kgp_rl.runs.signals import stopping_in_order

SLOW_PLANT = """
import os, pathlib, time
import gymnasium

class Slow(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Discrete(2)

    def reset(self, **_):
        self.mark = pathlib.Path(f"{os.getpid()}.open")
        self.mark.touch()
        return 0, {}

    def step(self, action):
        time.sleep(0.05)
        return 0, 0.0, False, False, {}

    def close(self):
        time.sleep(1.0 if self.mark == min(pathlib.Path().glob("*.open")) else 0.1)
        self.mark.with_suffix(".closed").touch()

gymnasium.register("Slow-v0", Slow, max_episode_steps=10_000)
"""


def wait_for(condition):
    deadline = time.monotonic() + 200
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.mark.parametrize(
    ("send", "number", "seeds", "workers"),
    [
        (os.kill, signal.SIGTERM, 3, 2),
        (os.killpg, signal.SIGINT, 2, 3),
        (os.kill, signal.SIGKILL, 2, 2),
    ],
    ids=["a job waits", "a worker is idle", "the sweep is killed"],
)
def test_a_stopped_joblib_sweep_closes_its_plants(send, number, seeds, workers, tmp_path):
    (tmp_path / "slow.py").write_text(SLOW_PLANT)
    words = (
        f"-m env=gym env.id=slow:Slow-v0 agent=random seed=range({seeds}) pictures=false "
        f"hydra/launcher=joblib hydra.launcher.n_jobs={workers} hydra.sweep.dir=sweep"
    )
    sweep = subprocess.Popen(
        [sys.executable, "-m", "kgp_rl", *words.split()],
        cwd=tmp_path,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )

    def runs():
        return [summary(path.parent)["status"] for path in tmp_path.glob("sweep/*/summary.json")]

    try:
        wait_for(lambda: len(list(tmp_path.glob("*.open"))) == 2)
        send(sweep.pid, number)
        status = sweep.wait(100)
        if number == signal.SIGKILL:
            wait_for(lambda: "running" not in runs())
        else:
            assert status == 128 + number
        assert len(list(tmp_path.glob("*.closed"))) == 2
        assert runs() == ["interrupted"] * 2
    finally:
        with suppress(ProcessLookupError):
            os.killpg(sweep.pid, signal.SIGKILL)


def serve(ready):
    ready.set()
    while True:
        with suppress(KeyboardInterrupt):
            time.sleep(0.01)


def test_terminate_ends_a_forked_simulator():
    context = multiprocessing.get_context("fork")
    simulator = context.Process(target=serve, args=(ready := context.Event(),))
    with stopping_in_order():
        simulator.start()
        ready.wait(30)
        simulator.terminate()
        simulator.join(30)
    simulator.kill()
    assert simulator.exitcode == -signal.SIGTERM
