"""Scoring the frozen policy during a run, the callback, and the plots."""

import gymnasium
import numpy as np
import pytest
from support import Lag, agent_for, events, feed, summary, table

from kgp_rl import train
from kgp_rl.runs.loop import play_policy


@pytest.mark.parametrize("name", ["kovi_proj", "auto"])
def test_evaluations_score_the_frozen_policy_and_change_nothing(name):
    env, frozen = Lag(0.3, process=0.01), {}
    watched, plain = (agent_for(env, 15, agent=name) for _ in range(2))

    def callback(agent, result):
        frozen[len(result.returns)] = play_policy(agent.policy(), env, 2, 0)["return"].mean()
        return len(result.returns) == 4

    result = train(watched, env, 9, eval_every=2, eval_episodes=2, callback=callback)
    train(plain, env, 4)
    assert result.evaluations == {2: frozen[2], 4: frozen[4]}
    assert np.array_equal(watched.data.rows, plain.data.rows)


def test_a_run_logs_evaluations_margins_handbacks_and_plots(run, command, tmp_path):
    (tmp_path / "old_controller.py").write_text("def act(state, step):\n    return [303.0]\n")
    own = "env.constraints=kgp_rl.envs.process:Reactor.limits", "env.baseline=old_controller:act"
    options = "env=reactor agent=auto env.horizon=12 episodes=2 eval_every=2 eval_episodes=1"
    command(*options.split(), *own, "hydra.run.dir=run")
    command("resume=run", "episodes=4", "pictures=false")
    rows, kelvin = table(tmp_path / "run/episodes.csv"), table(tmp_path / "run/transitions.csv")
    assert [row["eval_return"] != "" for row in rows] == [False, True, False, True]
    assert float(rows[0]["margin"]) == 340 - max(float(row["next_obs_1"]) for row in kelvin[:12])
    assert rows[0]["handbacks"] == "12"
    tags, names = events(tmp_path / "run").Tags(), {"episode", "prediction", "influence"}
    assert {"episode/eval_return", "episode/margin", "planning/handbacks"} <= set(tags["scalars"])
    assert {f"plots/{name}" for name in names} <= set(tags["images"])
    assert {path.stem for path in (tmp_path / "run/plots").iterdir()} == names
    assert len(summary(tmp_path / "run")["model"]["free_run"]) == 2


def test_an_endless_run_from_the_command_line(run, command):
    folder = run("env=zones", "agent=auto", "env.endless=true", "env.horizon=150", "episodes=1")
    assert float(table(folder / "transitions.csv")[-1]["reward"]) > -0.5
    assert "mean return" in command("run", "--episodes", 2, program="kgp-rl-eval")


def test_the_held_out_runs_cover_what_happened_and_the_influence_shows_the_dead_time():
    env = gymnasium.make("kgp_rl/SlowHeater-v0")
    agent = agent_for(env, agent="gp_mpc", history=5)
    feed(agent, env, 5)
    agent.plan()
    validation = agent.learner.validation()
    scores = [
        (validation.measured[at : at + len(means)] - means) / stds
        for at, means, stds in validation.runs
    ]
    assert 0.7 < np.concatenate(scores).std() < 1.3
    assert validation.free_run.tolist() == list(agent.dynamics_model().validate().free_run.values())
    names = [*agent.view.names(["level"], ["power"]), "power"]
    shares = dict(
        zip(names, agent.learner.insight(agent.learned.rows[-60:]).influence[0], strict=True)
    )
    assert max((name for name in names if "power" in name), key=shares.get) == "power (t-4)"
