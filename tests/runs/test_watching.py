"""Scoring the frozen policy during a run, the callback, and the plots."""

import gymnasium
import numpy as np
import pytest
from support import Lag, agent_for, events, feed, table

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


def test_an_endless_run_from_the_command_line(run, command):
    folder = run("env=zones", "agent=auto", "env.endless=true", "env.horizon=150", "episodes=1")
    assert float(table(folder / "transitions.csv")[-1]["reward"]) > -0.5
    assert "mean return" in command("run", "--episodes", 2, program="kgp-rl-eval")


def test_the_forecast_covers_what_happened_and_the_influence_shows_the_dead_time():
    env = gymnasium.make("kgp_rl/SlowHeater-v0")
    agent = agent_for(env, agent="gp_mpc", history=5)
    feed(agent, env, 4)
    agent.plan()
    feed(agent, env, 1, seed=1)
    insight, happened = (
        agent.learner.insight(agent.learned.rows[-60:]),
        agent.data.next_states[-60:],
    )
    scores = [
        (happened[steps[1:].astype(int) - 1, 0] - means[1:, 0]) / stds[1:, 0]
        for steps, means, stds in insight.forecasts[1:]
    ]
    assert 0.15 < np.concatenate(scores).std() < 1.5
    names = [*agent.view.names(["level"], ["power"]), "power"]
    assert names[insight.influence[0].argmax()] == "power (t-4)"
