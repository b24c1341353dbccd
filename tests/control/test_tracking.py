"""Set-points, forecasts, limits and rates, as users meet them."""

import copy
import functools
import json
import pickle

import gymnasium
import numpy as np
import pandas as pd
import pytest
import torch
from gymnasium import spaces, wrappers
from support import Oven, agent_for, from_command_line, play, table

from kgp_rl import InputError, Tracking, load_agent, load_policy, make_agent, train
from kgp_rl.runs.loop import interact

FOLLOW = Tracking([1], [0])


def after_log(env, **options):
    agent = agent_for(env, 80, **{"agent": "auto", "objective": FOLLOW} | options)
    for seed in range(3):
        play(env, env.controller(), seed, agent)
    return agent


@functools.cache
def limited():
    agent = after_log(Oven(4, 0.1), limits={1: (None, 55)}, rates=[30])
    agent.plan()
    return agent


def test_tracking_is_an_objective_for_arrays_and_tensors():
    before, after = np.array([[0.0, 0, 1, 5]]), np.array([[4.0, 3, 9, 9]])
    assert Tracking([0, 1], [2, 3], [1, 10])(before, None, after) == -(9 + 40)
    absolute = Tracking(0, targets=330.0, norm="absolute")
    assert absolute(*map(torch.tensor, (before, 0, after))).tolist() == [-326]
    agent = agent_for(Oven(), 20, objective=FOLLOW)
    play(Oven(), agent.act, 0, agent, horizon=20)
    assert np.allclose(agent.learned.rewards, agent.data.rewards)


def test_the_crane_from_its_pis_log_keeps_its_limit_and_its_rate():
    env = gymnasium.make("kgp_rl/Crane-v0").unwrapped
    agent = agent_for(env, 150, agent="auto", **env.declarations)
    for seed in range(3):
        play(env, env.controller(), seed, agent, horizon=150)
    policy, costs = agent.policy(), []
    for forecasts in False, True:
        (state, info), actions, cost = env.reset(seed=9), [env.rest], 0
        for step in range(150):
            forecast = info["forecast"] if forecasts else None
            actions.append(policy.act(state, step, forecast=forecast, applied=actions[-1]))
            state, reward, _, _, info = env.step(actions[-1])
            cost -= reward
            assert info["excess"] < 0.002
        assert 0.24 < np.abs(np.diff(actions, axis=0)).max() < 0.25 + 1e-12
        costs.append(cost)
    assert 2 * costs[1] < costs[0] < 0.7 * play(env, env.controller(), 9, horizon=150)
    assert policy.plan_share == 1


def test_an_unreachable_set_point_settles_at_the_limit_behind_a_dead_time():
    play(env := Oven(4, 0.1, setpoint=70), limited().policy().act)
    assert min(env.true[40:]) > 54.3 and max(env.true) < 55
    assert np.std(env.powers[40:]) < 1.5


def test_a_start_outside_the_limit_comes_back_at_once():
    play(env := Oven(4, 0.1, setpoint=50, start=62), limited().policy().act)
    assert max(env.true[8:]) < 55


@pytest.mark.parametrize("norm", ["square", "absolute"])
def test_a_steady_disturbance_leaves_no_offset(norm):
    agent = copy.deepcopy(limited())
    agent.set_objective(Tracking([1], [0], norm=norm))
    play(env := Oven(4, 0.1, setpoint=45, load=-12), agent.policy().act)
    assert np.mean(env.true[50:]) == pytest.approx(45, abs=0.06)


def test_the_model_runs_through_the_agents_own_record():
    data, model = limited().data, limited().dynamics_model()
    mean = model.simulate(pd.DataFrame(data.rows[:80], columns=data.columns.names))[0]
    assert np.abs(mean[:-1, 0] - data.states[:80, 1]).mean() < 0.2
    assert limited().policy().uncertainty([45, 45]) < 0.3


def test_a_set_point_is_no_input_of_the_model():
    model = limited().dynamics_model()
    x = np.hstack([limited().learned.states, limited().learned.actions])[30:32]
    moved = x + 9 * (np.arange(x.shape[1]) == 1)  # the model has the exogenous columns last
    first, second = (model.mean_std(rows)[0] for rows in (x, moved))
    assert torch.equal(first[:, 0], second[:, 0]) and second[:, 1].tolist() == moved[:, 1].tolist()


@pytest.mark.parametrize("objective", [lambda s, a, n: -((n[:, 1] - s[:, 0]) ** 2), None])
def test_a_function_and_a_learned_reward_get_forecasts_limits_and_rates(objective):
    declared = {"exogenous": [0], "constraints": lambda s: 48 - s[:, 1], "rates": [20]}
    policy, env = after_log(Oven(1), objective=objective, **declared).policy(), Oven(1)
    blind = play(env, policy.act, 3)
    assert 47.5 < max(env.true) < 48 < env.schedule[:80].max()
    assert play(env, policy.act, 3, forecasts=True) < 0.8 * blind
    assert max(env.true) < 48 and np.abs(np.diff(env.powers[1:])).max() < 20 + 1e-9


def test_the_search_keeps_limits_and_rates_too():
    env = gymnasium.make("Pendulum-v1", max_episode_steps=60)
    agent = agent_for(env, agent="gp_mpc", limits={2: (-2, 2)}, rates=[1.0])
    train(agent, env, 3)
    policy = agent.policy()
    _, _, actions, _, states, *_ = zip(*interact(env, policy.act, 60, 4), strict=True)
    assert np.abs(np.diff(actions, axis=0)).max() < 1 + 1e-6
    assert 1.5 < np.abs(states)[:, 2].max() < 2


def test_discrete_actions_follow_a_forecast():
    env = wrappers.TransformAction(Oven(), lambda a: [25.0 * a], spaces.Discrete(5))
    agent = agent_for(env, 60, agent="auto", objective=FOLLOW)
    train(agent, env, 1)
    act = agent.policy().act
    assert act([40, 40], 0) == 1 and act([40, 40], 0, forecast=[70]) == 4


def test_the_last_row_of_a_forecast_holds():
    policy, state = limited().policy(), np.array([40.0, 40.0])
    short, long = [[40], [40], [50]], np.r_[40, 40, np.full(99, 50)]
    assert policy.act(state, 0, forecast=short) == policy.act(state, 0, forecast=long)
    assert policy.act(state, 0, forecast=short) != policy.act(state, 0, forecast=[])
    assert policy.act(state, 0, forecast=[]) == policy.act(state, 0)


def test_what_was_applied_counts_and_corrects_the_record():
    agent, state = copy.deepcopy(limited()), np.array([52.0, 40.0])
    for actor in agent.policy(), agent:
        assert actor.act(state, 0, applied=[5.0]) == pytest.approx(35)
    agent.observe(state, [35.0], 0.0, state, step=0)
    assert agent.act(state, 1, applied=[10.0]) == pytest.approx(40)
    assert agent.data.actions[-1] == agent.learned.actions[-1] == 10


def test_the_order_of_the_columns_does_not_matter():
    def physics(states, actions):
        return torch.stack([states[:, 0], 0.9 * states[:, 1] + 2 + 0.05 * actions[:, 0]], 1)

    def actions(env, order, baseline):
        swapped = {"physics": lambda s, a: physics(s[:, order], a)[:, order]}
        swapped |= {"constraints": lambda s: 50 - s[:, order[1]], "limits": {order[1]: (30, None)}}
        objective = Tracking([order[1]], [order[0]])
        agent = agent_for(env, 40, agent="auto", objective=objective, baseline=baseline, **swapped)
        train(agent, env, 2)
        assert agent.learner.statistics()["plan_share"] > 0.2
        return agent.data.actions

    pi, flipped = Oven().controller(), wrappers.TransformObservation(Oven(), np.flip, None)
    usual = actions(Oven(), [0, 1], pi)
    assert np.allclose(usual, actions(flipped, [1, 0], lambda x, step: pi(x[::-1], step)))


def test_declarations_are_saved_as_data(tmp_path):
    agent, env = copy.deepcopy(limited()), Oven(4, 0.1, setpoint=70)
    agent.policy().save(tmp_path / "policy.pt")
    policies = [agent.policy(), load_policy(tmp_path / "policy.pt")]
    policies.append(pickle.loads(pickle.dumps(policies[0])))
    assert len({play(env, policy.act, forecasts=True) for policy in policies}) == 1
    with pytest.raises(InputError, match="saved with a Tracking"):
        load_policy(tmp_path / "policy.pt", objective=Tracking([1], targets=[3]))
    play(env, agent.act, 1, agent, horizon=9)
    agent.observe([70, 50], agent.act([70, 50], 0), 0, [70, 51], step=0)
    agent.save(tmp_path / "agent.pt")
    assert load_agent(tmp_path / "agent.pt").act([70, 51], 1) == agent.act([70, 51], 1)


def test_a_run_takes_them_as_keys_and_resumes(run, command):
    words = "env=crane", "agent=auto", "env.horizon=15", "agent.move_penalty=0.5", "env.rates=0.1"
    words += "env.tracking.sensors=[0]", "env.tracking.setpoints=[2]", "env.limits={1:[null,0.06]}"
    whole, part = run(*words, "episodes=2", name="whole"), run(*words, "episodes=1", name="part")
    (part / "agent.pt").unlink()
    command("resume=part", "episodes=2")
    assert table(part / "transitions.csv") == table(whole / "transitions.csv")
    assert json.loads((part / "config.json").read_text())["config"]["env"]["limits"] == {
        "1": [None, 0.06]
    }
    sways = [float(row["next_obs_1"]) for row in table(part / "transitions.csv")[15:]]
    assert float(table(part / "episodes.csv")[1]["margin"]) == pytest.approx(0.06 - max(sways))
    assert "mean return" in command("part", "--episodes", 2, program="kgp-rl-eval")


@pytest.mark.parametrize("name", ["room", "column", "crane"])
def test_each_experiment_declares_its_process(name):
    agent, env = from_command_line(f"experiment={name}")
    expected = agent_for(env, agent="auto", **env.unwrapped.declarations)
    for key in "objective", "exogenous", "limits", "rates", "move_penalty":
        assert agent.recipe.get(key) == expected.recipe.get(key)
    state, info = env.reset(seed=0)
    assert np.array_equal(
        env.step(env.unwrapped.rest)[0][agent.task.exogenous], info["forecast"][0]
    )
    assert env.observation_space.contains(state)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"exogenous": [2]}, "columns under 2"),
        ({"exogenous": [0, 1]}, "no plant"),
        ({"exogenous": [0.5]}, "whole number"),
        ({"exogenous": [0], "repeat": 2}, "every step"),
        ({"exogenous": [0], "limits": {0: (0, 1)}}, "Column 0 is exogenous"),
        ({"limits": [(0, 1)]}, "must be like"),
        ({"limits": {1: 55}}, r"must be \(low, high\)"),
        ({"limits": {1: (5, 1)}}, "at or above"),
        ({"limits": {1: (np.nan, 1)}}, "finite number"),
        ({"limits": {2: (0, 1)}}, "below 2"),
        ({"rates": [1, 1]}, "each of 1 actions"),
        ({"rates": [0]}, "above 0"),
        ({"rates": [1], "action_space": spaces.Discrete(2)}, "continuous actions"),
        ({"rates": [1], "agent": "kovi_proj"}, "Use agent=auto"),
        ({"objective": Tracking([1], [2])}, "names column 2"),
        ({"objective": lambda s, a, n: -n[:, 1] - (a**2).sum()}, "dim=1"),
        ({"objective": lambda s, a, n: -n[:, 0] - n.norm()}, "dim=1"),
        ({"constraints": lambda s: 55 - s[:, 1] - s[:, 0].mean()}, "dim=1"),
        ({"constraints": lambda s: s < 45}, "not true or false"),
        ({"constraints": lambda s: (s[:, 1] < 45).double()}, "not true or false"),
        ({"constraints": lambda s: (-1 - s**2).log()}, "only NaN"),
    ],
)
def test_bad_declarations_are_named(options, message):
    given = {"observation_space": Oven.observation_space, "action_space": Oven.action_space}
    with pytest.raises(InputError, match=message):
        make_agent(**given | {"horizon": 9, "agent": "auto"} | options)


def test_unusual_functions_are_not_refused():
    noisy = {"objective": lambda s, a, n: torch.randn(len(s))}
    narrow = {"constraints": lambda s: ((s[:, 1] - 320) * (340 - s[:, 1])).log()}
    assert agent_for(Oven(), 9, agent="auto", **noisy, **narrow).task.limited


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"sensors": [0]}, "either setpoints"),
        ({"sensors": [0], "setpoints": [1], "targets": [2]}, "either setpoints"),
        ({"sensors": [0, 1], "setpoints": [2]}, "2 sensors, but 1 setpoints"),
        ({"sensors": [0], "setpoints": [0]}, "as a sensor and as a set-point"),
        ({"sensors": [0], "targets": [1], "weights": [-1]}, "at least 0"),
        ({"sensors": [0], "targets": [1], "norm": "l2"}, "square, absolute"),
    ],
)
def test_a_bad_tracking_is_named(arguments, message):
    with pytest.raises(InputError, match=message):
        Tracking(**arguments)


@pytest.mark.parametrize(
    ("exogenous", "given", "message"),
    [
        (None, {"forecast": [[1.0]]}, "exogenous="),
        ([0], {"forecast": [[1.0, 2.0]]}, r"shape \(steps, 1\)"),
        ([0], {"forecast": [[np.nan]]}, "last known row"),
        ([0], {"applied": [1.0, 2.0]}, "applied has shape"),
    ],
)
def test_a_bad_forecast_spends_no_step(exogenous, given, message):
    agent = agent_for(Oven(), 9, agent="auto", exogenous=exogenous)
    agent.act([40, 40], 0)
    with pytest.raises(InputError, match=message):
        agent.act([40, 40], 1, **given)
    assert Oven.action_space.contains(agent.act([40, 40], 1))
