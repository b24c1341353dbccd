"""With a deadline, no step fits, searches stop, and fits arrive from another process."""

import copy
import itertools
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import wait

import gymnasium
import numpy as np
import pytest
from support import ROOT, Oven, Patchy, agent_for, play, summary, table

from kgp_rl import InputError, Status, Tracking, load_agent, load_policy, make_agent, train
from kgp_rl.agents.worker import Worker
from kgp_rl.control import budget
from kgp_rl.control.fitting import fit, history
from kgp_rl.control.solvers import ilqr
from kgp_rl.errors import PlanningWarning

FOLLOW = Tracking([1], [0])


def forbid_fits(monkeypatch):
    monkeypatch.setattr(fit.Fit, "dynamics", None)
    monkeypatch.setattr(history, "choose_history", None)


def test_an_endless_agent_learns_in_another_process_and_outlives_its_end(monkeypatch, tmp_path):
    env, spaces = Patchy(2, 0.05), (Oven.observation_space, Oven.action_space)
    lock, pi = threading.Lock(), env.controller()

    def baseline(seen, step):  # it cannot be pickled
        with lock:
            return pi(seen, step)

    own = {"baseline": baseline, "constraints": lambda states: 70 - states[:, 1:]}
    agent = make_agent(*spaces, None, agent="auto", objective=FOLLOW, deadline=10, **own)
    seen, fits, shares = env.reset(seed=0)[0], agent._background, []
    with monkeypatch.context() as patch, pytest.warns(PlanningWarning, match="process has ended"):
        forbid_fits(patch)
        for step in range(200):
            action = agent.act(seen, step)
            agent.observe(seen, action, 0.0, seen := env.step(action)[0], step=step)
            shares.append(not agent.status & (Status.HANDED_BACK | Status.HELD))
            if fits.is_busy and step % 25 == 24:
                wait([fits._job])
                if step == 74:
                    os.kill(fits._worker.call(os.getpid), signal.SIGKILL)
    assert agent.history >= 2 and all(shares[-20:]) and not any(shares[:20])
    assert agent.data.steps.tolist() == list(range(200))

    plain = make_agent(*spaces, None, agent="auto", objective=FOLLOW, history=agent.history)
    plain.observe_own(agent.data.rows)
    assert np.array_equal(agent.learned.rows, plain.learned.rows)
    agent.save(tmp_path / "agent.pt")
    loaded = load_agent(tmp_path / "agent.pt", **own)
    assert loaded.task.deadline == 10 and np.array_equal(loaded.learned.rows, plain.learned.rows)
    assert play(Oven(2, 0.05), agent.policy().act) < 0.9 * play(Oven(2, 0.05), pi)


def test_with_episodes_it_learns_in_plan_as_an_agent_without_refits_does(monkeypatch):
    monkeypatch.setattr(Worker, "_start", None)
    env, own = Oven(1, 0.05), {"agent": "auto", "objective": FOLLOW}
    timely = agent_for(env, 40, deadline=10, **own)
    returns = train(agent_for(env, 40, refit_in_episodes=False, **own), env, 3).returns
    assert train(timely, env, 2).returns.tolist() == returns[:2].tolist()
    timely = copy.deepcopy(timely)
    assert train(timely, env, 1).returns == returns[2]
    forbid_fits(monkeypatch)
    play(env, timely.act, agent=timely, horizon=40)
    with pytest.warns(PlanningWarning, match="Call plan"):
        timely.act(env.reset()[0], 0)


def test_a_search_returns_its_best_plan_so_far(monkeypatch, tmp_path):
    agent = agent_for(env := gymnasium.make("Pendulum-v1"), 40, agent="auto", deadline=4.5)
    train(agent, env, 1)
    agent.policy().save(tmp_path / "policy.pt")
    policy, improve, calls = load_policy(tmp_path / "policy.pt"), ilqr._Search.improve, []
    monkeypatch.setattr(ilqr._Search, "improve", lambda *x: calls.append(1) or improve(*x))
    policy.act(seen := env.reset(seed=0)[0], 0)
    assert len(calls) >= 6 and Status.LATE not in policy.status
    calls.clear()
    monkeypatch.setattr(
        budget, "time", type("Clock", (), {"perf_counter": itertools.count().__next__})
    )
    assert env.action_space.contains(policy.act(seen, 0))
    assert len(calls) == 3 and Status.LATE in policy.status


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"deadline": 0}, "above 0"),
        ({"agent": "kovi_proj"}, "agent=auto"),
        ({"objective": lambda s, a, n, lock=threading.Lock(): n[:, 1]}, "refit_in_episodes=False"),  # noqa: B008
    ],
)
def test_what_cannot_keep_a_deadline_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        agent_for(Oven(), 9, **{"agent": "auto", "deadline": 0.1} | options)


def test_an_endless_run_survives_a_kill_with_its_data(command, tmp_path):
    words = ["env=gym", "env.id=support:Patchy-v0", "agent=auto", "env.horizon=90", "episodes=1"]
    words += ["env.endless=true", "env.deadline=5", "pictures=false", "hydra.run.dir=run"]
    words += ["env.tracking.sensors=[1]", "env.tracking.setpoints=[0]"]
    variables = os.environ | {"PLANT_FAULT": "SIGKILL:61", "PYTHONPATH": str(ROOT / "tests")}
    # Its output ends only when the process that fits has ended too.
    killed = subprocess.run(
        [sys.executable, "-m", "kgp_rl", *words], env=variables, capture_output=True
    )
    before = table(tmp_path / "run/transitions.csv")
    assert killed.returncode == -signal.SIGKILL and len(before) == 60
    command("resume=run")
    after = table(tmp_path / "run/transitions.csv")
    assert after[:60] == before and summary(tmp_path / "run")["status"] == "finished"
    assert load_agent(tmp_path / "run/agent.pt").data.size == len(after) >= 90
