"""Transitions as a dict of arrays, or as an .npz file."""

import io

import gymnasium
import numpy as np
import pytest
import torch
from support import agent_for, feed, summary

from kgp_rl import InputError, load_agent


def logged(name="CartPole-v1", horizon=15):
    env = gymnasium.make(name, max_episode_steps=horizon)
    feed(source := agent_for(env), env, 6)
    data = source.data
    arrays = {
        "observations": data.states,
        "actions": data.actions,
        "rewards": data.rewards,
        "next_observations": data.next_states,
        "terminated": data.rows[:, -2] > 0,
        "truncated": data.rows[:, -1] > 0,
    }
    return env, data, arrays


def read(env, source, **names):
    agent = agent_for(env, **names.pop("options", {}))
    agent.observe_log(source, **names)
    return agent.data.rows


def renamed(arrays, **names):
    return {names.get(key, key): value for key, value in arrays.items()}


def as_npz(arrays):
    np.savez_compressed(file := io.BytesIO(), **arrays)
    return io.BytesIO(file.getvalue())


FORMS = {
    "dict": lambda arrays: arrays,
    "npz": as_npz,
    "an opened npz": lambda arrays: np.load(as_npz(arrays)),
    "D4RL": lambda arrays: renamed(arrays, terminated="terminals", truncated="timeouts"),
    "capitals and extras": lambda arrays: renamed(arrays, observations="States") | {"infos": {}},
    "tensors": lambda arrays: {key: torch.tensor(value) for key, value in arrays.items()},
    "lists": lambda arrays: {key: value.tolist() for key, value in arrays.items()},
}


@pytest.mark.parametrize("name", ["CartPole-v1", "Pendulum-v1", "FrozenLake-v1"])
@pytest.mark.parametrize("form", FORMS)
def test_arrays_give_the_rows_that_were_played(name, form):
    env, data, arrays = logged(name)
    assert np.array_equal(read(env, FORMS[form](arrays)), data.rows)


def test_a_dict_may_hold_the_columns_of_a_table():
    env, data, _ = logged("Pendulum-v1")
    table = dict(zip(data.columns.names, data.rows.T, strict=True))
    assert np.allclose(read(env, as_npz(table)), data.rows)
    tags = {"x": table["obs_0"], "y": table["obs_1"], "v": table["obs_2"], "u": table["action_0"]}
    names = {"observations": ["x", "y", "v"], "actions": ["u"]}
    rows = read(env, tags, **names, options={"objective": lambda s, a, n: n[:, 0]})
    assert np.allclose(rows[:5, 2:6], data.rows[:5, 2:6])


def test_episodes_are_found_without_flags_and_cut_at_the_horizon():
    env, data, arrays = logged("Pendulum-v1")
    del arrays["terminated"], arrays["truncated"]
    assert np.array_equal(read(env, arrays)[:, :-2], data.rows[:, :-2])
    shorter = gymnasium.make("Pendulum-v1", max_episode_steps=10)
    assert read(shorter, arrays)[:17, 1].tolist() == [*range(10), *range(5), 0, 1]


def test_shuffled_rows_keep_the_steps_that_are_given():
    env, data, arrays = logged()
    order = np.random.default_rng(0).permutation(data.size)
    shuffled = {key: value[order] for key, value in (arrays | {"steps": data.steps}).items()}
    assert np.array_equal(read(env, shuffled)[:, 1:], data.rows[order, 1:])


def test_dones_need_timeouts():
    env, data, arrays = logged()
    arrays["dones"] = arrays.pop("terminated") | arrays["truncated"]
    ended_early = data.rows[:, -2] * (1 - data.rows[:, -1])
    assert ended_early.any() and np.array_equal(read(env, arrays)[:, -2], ended_early)
    del arrays["truncated"]
    with pytest.raises(InputError, match="does not tell a termination from a time limit"):
        read(env, arrays)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda a: renamed(a, rewards="r"), "no array rewards"),
        (lambda a: a | {"states": a["observations"]}, "both observations and states"),
        (lambda a: a | {"rewards": a["rewards"][1:]}, r"rewards has the shape \(\d+,\)"),
        (lambda a: a | {"observations": a["observations"][:, :3]}, r"must have \(\d+, 4\)"),
        (lambda a: a | {"actions": a["actions"] + 5}, "row 0, column action_0: . is not one"),
        (lambda a: a | {"rewards": a["rewards"] * np.nan}, "row 0, column reward: nan"),
        (lambda a: a | {"rewards": ["high"]}, "not an array of numbers"),
        (lambda a: {key: value[:0] for key, value in a.items()}, "no transitions"),
        (lambda a: as_npz(a | {"infos": np.array([{}])}), "holds Python objects"),
        (lambda a: io.BytesIO(as_npz(a).read(200)), "damaged .npz"),
    ],
)
def test_bad_arrays_are_refused_and_nothing_is_recorded(change, message):
    env, _, arrays = logged()
    agent = agent_for(env)
    with pytest.raises(InputError, match=message):
        agent.observe_log(change(arrays))
    assert agent.data.size == 0


@pytest.mark.filterwarnings("ignore::kgp_rl.errors.LogWarning")
def test_a_run_starts_from_an_npz_and_resumes_without_it(run, command, tmp_path):
    _, data, arrays = logged()
    np.savez(tmp_path / "log.npz", **arrays)
    folder = run("env=gym", "env.id=CartPole-v1", "env.horizon=15", "data=log.npz", "episodes=1")
    (tmp_path / "log.npz").unlink()
    command(f"resume={folder}", "episodes=2")
    assert summary(folder)["episodes"] == 2
    assert np.array_equal(load_agent(folder / "agent.pt").data.rows[: data.size], data.rows)
