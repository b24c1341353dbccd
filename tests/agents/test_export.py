"""Exported policies, as ONNX Runtime runs them."""

import json

import gpytorch
import gymnasium
import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from support import ROOT, Lag, Oven, agent_for, feed

from kgp_rl import InputError, Tracking, train
from kgp_rl.control.export import distil, student
from kgp_rl.runs.loop import interact


def run(session, states):
    return session.run(None, {"observation": np.atleast_2d(states).astype(np.float32)})[0]


@pytest.fixture(autouse=True)
def few_rollouts(monkeypatch):
    monkeypatch.setattr(distil, "ROUNDS", (15, 10))
    monkeypatch.setattr(distil, "TRIALS", 4)
    monkeypatch.setattr(student, "ITERATIONS", 150)


@pytest.mark.parametrize(
    ("name", "pessimistic", "repeat"), [("Pendulum-v1", True, 2), ("CliffWalking-v1", False, 1)]
)
def test_a_value_policy_is_exported_exactly(name, pessimistic, repeat, tmp_path):
    env = gymnasium.make(name)
    agent = agent_for(
        env, 30, repeat=repeat, **{} if env.action_space.shape == () else {"action_grid": 3}
    )
    train(agent, env, 3)
    policy, path = agent.policy(pessimistic=pessimistic), tmp_path / "policy.onnx"
    facts, states = policy.export(path), agent.data.states
    session = onnxruntime.InferenceSession(path)
    observations = states if env.observation_space.shape else states[:, 0].astype(int)
    assert run(session, states).ravel().tolist() == [
        np.ravel(policy.act(x, 0))[0] for x in observations
    ]
    assert {
        k: json.loads(v) for k, v in session.get_modelmeta().custom_metadata_map.items()
    } == facts
    assert facts["hold"] == repeat and str(ROOT).encode() not in path.read_bytes()


def test_a_planner_is_distilled_and_says_how_to_apply_its_history(tmp_path):
    env = Lag(0.2)
    agent = agent_for(env, 30, agent="auto", move_penalty=0.1)
    train(agent, env, 4)
    policy = agent.policy()
    facts = policy.export(tmp_path / "policy.onnx")
    assert facts["inputs"] == ["obs_0", "obs_0 (t-1)", "action_0 (t-1)"]
    assert "the action [0.0]" in facts["usage"] and facts["cost_ratio"] < 1.15
    session, past = onnxruntime.InferenceSession(tmp_path / "policy.onnx"), []

    def act(state, step):
        action = run(session, [*state, *(past if step else [*state, 0])])[0]
        past[:] = [*state, *action]
        return action

    ours, its = (
        sum(step[3] for seed in range(5) for step in interact(env, one, 30, seed))
        for one in (act, policy.act)
    )
    assert ours > 1.15 * its
    assert abs(run(session, np.random.default_rng(0).normal(0, 100, (50, 3)))).max() <= 1


def test_the_network_is_shown_a_guessed_history_while_the_plant_starts_at_rest(monkeypatch):
    env = gymnasium.make("kgp_rl/SlowHeater-v0")
    agent = agent_for(env, agent="auto", objective=env.unwrapped.objective, history=5)
    train(agent, env, 3)
    examples = []
    monkeypatch.setattr(distil, "ROUNDS", (2,))
    monkeypatch.setattr(
        student.Student, "fit", lambda self, shown, controls: examples.append(shown)
    )
    agent.policy().controller.as_module()
    dead_time = examples[0][:5]
    assert dead_time[:, -1] == pytest.approx(50)
    assert np.ptp(dead_time[:, 0]) < 3


@pytest.mark.filterwarnings("ignore::kgp_rl.errors.ExportWarning")
def test_discrete_actions_are_distilled_too(tmp_path):
    space = gymnasium.spaces.Discrete(3, start=-1)
    env = gymnasium.wrappers.TransformAction(Lag(0.1), lambda a: np.array([a]), space)
    agent = agent_for(env, 20, agent="gp_mpc")
    feed(agent, env, 10)
    agent.policy().export(tmp_path / "policy.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "policy.onnx")
    assert run(session, [[-0.3], [0.2]]).tolist() == [[1], [1]]
    assert run(session, [[0.7]]).item() <= 0  # beyond the target it stops pushing


def test_what_cannot_be_exported_is_refused_and_leaves_no_file(tmp_path):
    with pytest.raises(InputError, match="cannot be exported"):
        agent_for(Lag(0.2), 5, agent="random").policy().export(tmp_path / "policy.onnx")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "options",
    [
        {"agent": "novi", "action_grid": 101},
        {"kernel": gpytorch.kernels.ScaleKernel(gpytorch.kernels.RQKernel()), "action_grid": 101},
    ],
    ids=["novi", "own kernel"],
)
def test_any_number_of_rows_is_answered(options, tmp_path):
    env, path = Lag(0.3), tmp_path / "policy.onnx"
    agent = agent_for(env, 4, **options)
    feed(agent, env, 5)
    policy = agent.policy(pessimistic="kernel" in options)
    policy.export(path)
    states = torch.linspace(-1, 1, 300)[:, None]
    best = agent.learner.setup.grid[policy(states).argmax(1)]
    for count in (1, 300):
        got = run(onnxruntime.InferenceSession(path), states[:count].numpy())
        assert got.tolist() == best[:count].float().tolist()
    rows = ({0: torch.export.Dim.DYNAMIC},)
    traced = torch.export.export(policy, (states[:2].clone(),), dynamic_shapes=rows).module()
    assert torch.allclose(traced(states), policy(states))
    graph = onnx.load(path).graph
    transposed = {node.output[0] for node in graph.node if node.op_type == "Transpose"}
    products = {name for node in graph.node if node.op_type == "MatMul" for name in node.input}
    assert not transposed & products  # ONNX Runtime before 1.26 could not load that


def test_the_file_takes_exogenous_columns_where_the_user_has_them(tmp_path):
    agent = agent_for(Oven(), 30, agent="auto", objective=Tracking([1], [0]))
    train(agent, Oven(), 3)
    facts = agent.policy().export(tmp_path / "policy.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "policy.onnx")
    colder, warmer = run(session, [[46, 43], [43, 46]])
    assert facts["inputs"] == ["obs_0", "obs_1"] and colder > 50 > 15 > warmer


@pytest.mark.parametrize("agent", ["kovi_proj", "gp_mpc"])
def test_a_file_states_its_range_and_answers_a_nan_with_one(agent, tmp_path, capsys):
    limited = {"limits": {0: (None, 0.4)}, "rates": [0.5]} if agent == "gp_mpc" else {}
    agent = agent_for(env := Lag(0.2), 20, agent=agent, **limited)
    train(agent, env, 3)
    facts = agent.policy().export(tmp_path / "policy.onnx")
    session, (low, high) = onnxruntime.InferenceSession(tmp_path / "policy.onnx"), facts["range"]
    rows = np.full((3, len(facts["inputs"])), 0.1)
    rows[:2, 0] = np.nan, np.inf
    assert np.isnan(run(session, rows)).ravel().tolist() == [True, True, False]
    assert f"from {low[0]:.6g} to {high[0]:.6g}" in facts["usage"] and "NaN" in facts["usage"]
    if limited:  # the range is that of the model's rollouts, which press against the limit
        assert low[0] < -0.3 and 0.38 < high[0] < 1.5
        assert abs(facts["least_margin"]) < 0.05 and -0.01 < facts["planners_least_margin"] < 0.02
        assert 0.7 < facts["rate_ratio"] < 1.5 and "rollout" in capsys.readouterr().err
    else:
        states = np.vstack([agent.data.states, agent.data.next_states])
        assert [*low, *high] == [states.min(), states.max()]
