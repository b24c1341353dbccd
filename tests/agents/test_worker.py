"""The worker process of an agent with a deadline serves any script, and never outlives it."""

import multiprocessing
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress

import pytest

from kgp_rl.agents.worker import Worker, WorkerError

SCRIPT_WITHOUT_A_GUARD = """
import os, sys, threading, time
from kgp_rl.agents.worker import Worker

def work(seconds):
    print("working with", os.environ["OMP_NUM_THREADS"], flush=True)
    time.sleep(seconds)

print("started", flush=True)
worker = Worker()
worker.call(work, 0)
threading.Thread(target=worker.call, args=(work, 600), daemon=True).start()
sys.stdin.readline()
"""


@pytest.mark.parametrize("number", [None, signal.SIGINT, signal.SIGKILL])
def test_a_busy_worker_ends_with_its_owner(number, tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT_WITHOUT_A_GUARD)
    owner = subprocess.Popen(
        [sys.executable, tmp_path / "script.py"],
        env=os.environ | {"OMP_NUM_THREADS": "3"},
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        **dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE),
    )
    try:
        assert [owner.stderr.readline() for _ in range(2)] == ["working with 1\n"] * 2
        if number == signal.SIGINT:
            os.killpg(owner.pid, number)  # as a terminal sends Ctrl-C
        elif number:
            owner.send_signal(number)
        # The pipes end only when the worker, which shares them, has ended too.
        output, errors = owner.communicate(timeout=100)
    finally:
        with suppress(ProcessLookupError):
            os.killpg(owner.pid, signal.SIGKILL)
    assert output == "started\n"
    assert owner.returncode == -(number or 0)
    assert "loky/process_executor" not in errors


def test_an_error_keeps_the_process_and_a_death_replaces_it():
    worker = Worker()
    first = worker.call(os.getpid)
    with pytest.raises(WorkerError, match="ZeroDivisionError"):
        worker.call(lambda: 1 / 0)
    assert worker.call(os.getpid) == first
    with pytest.raises(WorkerError, match="process has ended"):
        worker.call(os._exit, 1)
    assert worker.call(os.getpid) != first


def test_the_memory_that_the_first_call_takes_is_no_leak():
    def take_memory():  # as importing torch does
        sys.kept = b"x" * 350_000_000
        return os.getpid()

    worker = Worker()
    first = worker.call(take_memory)
    worker.call(time.sleep, 1.1)  # loky looks at the memory once a second
    assert worker.call(os.getpid) == first


KEPT = []


def keep_a_worker():
    KEPT.append(Worker())
    assert KEPT[0].call(os.getppid) == os.getpid()


def test_a_daemonic_process_can_have_a_worker_and_still_end():
    owner = multiprocessing.get_context("fork").Process(target=keep_a_worker, daemon=True)
    owner.start()
    owner.join(100)
    owner.kill()
    assert owner.exitcode == 0
