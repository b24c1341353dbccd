"""The exported C against `policy.act`, in closed loop."""

import subprocess
from unittest import mock

import gymnasium
import numpy as np
import pandas as pd
import pytest
from compiled import Compiled, Recorder
from gymnasium.spaces import Box, Dict
from support import Oven, agent_for, play

from kgp_rl import InputError, Status, Tracking, load_policy, make_agent
from kgp_rl.control.safety import trust
from kgp_rl.runs.loop import interact

FOLLOW = Tracking([1], [0])
STEPS = 130


def logged(env, episodes=3, horizon=80, controller=True, **options):
    agent = agent_for(env, STEPS, agent="auto", **options)
    rng, space = np.random.default_rng(0), env.action_space
    for episode in range(episodes):
        levels = rng.uniform(space.low, space.high, (horizon, len(space.low))).astype(space.dtype)
        act = env.unwrapped.controller() if controller else lambda _, t, x=levels: x[t // 4]
        for step, *transition, terminated, cut in interact(env, act, horizon, episode):
            agent.observe(*transition, step=step, terminated=terminated, truncated=cut)
    return agent.policy()


def troubled(env, actors, sensor, told):
    """The first actor drives, through dropouts, faults and a spell in manual. All see the same."""
    rng, (seen, info), space = np.random.default_rng(1), env.reset(seed=7), env.action_space
    applied, results, frozen = (space.low + space.high) / 2 if told else None, [], 0.0
    for step in range(STEPS):
        seen, frozen = seen.astype(float), frozen if step > 80 else seen[sensor]
        seen[(rng.random(len(seen)) < 0.05) & (told or step > 0)] = np.nan
        if 30 <= step < 45 or (told and step == 0):
            seen[sensor] = np.nan
        seen[sensor] = -9999 if step == 60 else frozen if 80 < step < 95 else seen[sensor]
        given = {"forecast": info.get("forecast") if step % 40 < 20 else None, "applied": applied}
        results.append([[*x.act(seen, step, **given), x.status] for x in actors])
        action = np.array(results[-1][0][:-1], space.dtype)
        manual = 100 <= step < 112
        action = (0.7 * space.low + 0.3 * space.high).astype(space.dtype) if manual else action
        seen, *_, info = env.step(action)
        applied = action if told or manual else None
    return np.array(results)


def crane():
    env = gymnasium.make("kgp_rl/Crane-v0").unwrapped
    return env, logged(env, 2, STEPS, **env.declarations), 0


def column():
    env = gymnasium.make("kgp_rl/Column-v0").unwrapped
    return env, logged(env, 2, STEPS, **env.declarations, history=4, depth=12, discount=0.97), 1


def absolute():
    """It has a long plan with ramps, a limit that binds, and its set-point first."""
    env, objective = Oven(2, 0.05), Tracking([1], [0], [2.0], "absolute")
    return env, logged(env, objective=objective, limits={1: (30, 48)}, rates=[20], depth=36), 1


def unproven():
    """Too few steps, so it keeps to the logged controller."""
    env = Oven(0, 0.05)
    return env, logged(env, 1, 40, objective=FOLLOW, limits={1: (None, 48)}), 1


def retreating():
    """Too few steps and no fallback controller, so at the limit it goes back to its start."""
    env = Oven(0, 0.05)
    policy = logged(env, 1, 30, False, objective=FOLLOW, limits={1: (None, 45)}, follow_log=False)
    assert policy.plan_share is None and policy.controller.model.trust.share == 0
    return env, policy, 1


def partly_trusted():
    """It goes part of the way to its plans, and hands back near the limit."""
    env = Oven(0, 0.05)
    with mock.patch.object(trust, "FREE_RUN_ERRORS", (-1, 1)):
        policy = logged(env, 1, objective=FOLLOW, limits={1: (None, 48)})
        assert 0.3 < policy.plan_share < 0.5
    return env, policy, 1


def pendulum():
    """It has an angle, an RBF, a constant target, no history and float32 actions."""
    env = gymnasium.make("Pendulum-v1")
    own = {"objective": Tracking([0], targets=[-0.95]), "limits": {0: (None, -0.5)}, "depth": 10}
    return env, logged(env, 2, 60, False, **own), 2


def beside_a_baseline():
    env = Oven(0, 0.05)
    return env, logged(env, objective=FOLLOW, baseline=env.controller(), history=2), 1


@pytest.mark.filterwarnings("ignore::kgp_rl.errors.LogWarning")
@pytest.mark.parametrize(
    "task",
    [crane, column, absolute, unproven, retreating, partly_trusted, pendulum, beside_a_baseline],
)
def test_it_is_the_policy_through_dropouts_faults_and_manual_mode(task, tmp_path):
    env, policy, sensor = task()
    compiled, space = Compiled(policy, tmp_path / "loop.c"), env.action_space
    statuses = set()
    for told in True, False:
        ours, theirs = troubled(env, (compiled, policy), sensor, told).swapaxes(0, 1)
        assert ours[:, -1].tolist() == theirs[:, -1].tolist()
        assert (np.abs(ours - theirs)[:, :-1] <= 1e-6 * (space.high - space.low)).all()
        statuses.update(Status(int(status)) for status in ours[:, -1])
    for flag in Status.READING_MISSING, Status.READING_WILD, Status.HELD:
        assert any(flag in status for status in statuses)
    # The task must reach the branch that it is there for.
    if task is retreating:
        unusable = Status.READING_MISSING | Status.READING_WILD | Status.SENSOR_STUCK
        assert any(Status.HELD in status and not status & unusable for status in statuses)
    if task is partly_trusted:
        assert {Status.FINE, Status.HANDED_BACK} <= statuses
    if task is crane:
        assert any(Status.SENSOR_STUCK in status for status in statuses)


def test_it_is_clean_under_the_sanitizers_and_has_no_state_of_its_own(tmp_path):
    env, policy, sensor = absolute()
    policy.save(tmp_path / "policy.pt")
    troubled(env, [recorder := Recorder(load_policy(tmp_path / "policy.pt"))], sensor, True)
    flags = "-fsanitize=address,undefined", "-fno-sanitize-recover=all"
    (replayed,) = recorder.replayed(tmp_path, flags)
    assert np.abs(replayed[:, :2] - recorder.outputs).max() < 1e-6 * 100
    assert 0.9 < replayed[0, -1] / recorder.facts["memory"] <= 1
    subprocess.run(["cc", "-std=c99", "-c", "loop.c"], cwd=tmp_path, check=True)
    listed = subprocess.check_output(["nm", "loop.o"], cwd=tmp_path, text=True).splitlines()
    symbols = {name: kind for kind, name in (line.split()[-2:] for line in listed)}
    assert set(symbols.values()) <= set("TtrU")
    needed = {name for name, kind in symbols.items() if kind == "U" and name[0] != "_"}
    assert needed <= {"sqrt", "exp", "log", "sin", "cos", "atan2", "floor", "rint", "memset"}
    assert (tmp_path / "loop.c").read_text().count("#include") == 1


def test_the_stated_memory_is_enough_for_a_long_history_and_a_short_plan(tmp_path):
    policy = logged(Oven(0, 0.05), 1, objective=FOLLOW, history=30, depth=2)
    stated = policy.export(tmp_path / "loop.c")["memory"]
    check = f'#include "loop.h"\n_Static_assert(sizeof(loop_memory) <= {stated}, "");'
    command = ["cc", "-fsyntax-only", "-x", "c", "-"]
    subprocess.run(command, input=check, text=True, cwd=tmp_path, check=True)


def test_tags_and_the_files_name_stay_text(tmp_path):
    env, rows = Oven(0, 0.05), []
    for _, seen, action, *_ in interact(env, env.controller(), 120, 0):
        rows.append([*seen, *action])
    tags = ["SP */ #error out\n", "T °C ??/", "Power\\"]
    table = pd.DataFrame(rows, columns=tags).assign(t=5.0 * np.arange(len(rows)))
    agent = agent_for(env, 120, agent="auto", objective=FOLLOW, history=1)
    agent.observe_log(table, observations=tags[:2], actions=tags[2:], time="t", time_unit="s")
    compiled = Compiled(agent.policy(), tmp_path / '2 "ö" *-loop.c')
    header = next(tmp_path.glob("*.h")).read_text("ascii")
    assert compiled.facts["prefix"] == "loop_2_loop" and "LOOP_2_LOOP_SECONDS 5.0" in header
    assert r'observation[1]  "T \u00b0C \u003f\u003f/": data from' in header
    assert play(env, compiled.act) < play(env, env.controller())


def test_the_keys_of_a_space_are_named(tmp_path):
    space = Dict({"level */": Box(-9, 9, (1,), np.float64)})
    agent = make_agent(space, Box(-1, 1), 20, agent="auto", objective=Tracking([0], targets=[1]))
    for step, (level, flow) in enumerate(np.random.default_rng(0).uniform(-1, 1, (20, 2))):
        agent.observe({"level */": [level]}, [flow], 0, {"level */": [level + flow]}, step=step)
    assert r"obs_level \u002a/_0" in Compiled(agent.policy(), tmp_path / "a.c").facts["usage"]


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("options", "advice"),
    [
        ({"objective": lambda s, a, n: -n[:, 1].abs()}, "objective=Tracking"),
        ({"constraints": lambda s: 60 - s[:, 1:]}, "limits="),
        ({"baseline": Oven().controller()}, "plan_share"),
        ({"physics": lambda s, a: s}, "physics"),
        ({"agent": "kovi_proj"}, "agent=auto"),
    ],
)
def test_what_needs_python_is_refused_with_what_to_declare(options, advice, tmp_path):
    agent = agent_for(Oven(), 80, **{"agent": "auto", "objective": FOLLOW} | options)
    play(Oven(), Oven().controller(), agent=agent, horizon=20)
    with pytest.raises(InputError, match=advice):
        agent.policy().export(tmp_path / "loop.c")
    assert not list(tmp_path.iterdir())
