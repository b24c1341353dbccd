"""A masked action is never chosen, and never enters a maximum."""

from types import SimpleNamespace

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from support import AGENTS, Bandit, Line, agent_for, table, tensor

from kgp_rl import InputError, load_agent, load_policy, make_agent, train
from kgp_rl.core.masks import mask_of
from kgp_rl.errors import DataWarning
from kgp_rl.runs.loop import play_policy


class Barred(Line):
    """Moving right is forbidden from 0 on, so the best return is -6."""

    def __init__(self, in_info=True, from_step=0):
        super().__init__()
        self.in_info, self.left = in_info, from_step
        if not in_info:
            self.action_masks = self.allowed

    def allowed(self):
        return np.array([1, 1, self.tenths < 0], np.int8) if self.left <= 0 else None

    def reset(self, **_):
        return super().reset()[0], {"action_mask": self.allowed()} if self.in_info else {}

    def step(self, action):
        assert self.left > 0 or self.allowed()[action]
        self.left -= 1
        return *super().step(action)[:-1], {"action_mask": self.allowed()} if self.in_info else {}


gymnasium.register("Barred-v0", Barred, max_episode_steps=12)
BEST = -(1.0 + 0.8 + 0.6 + 9 * 0.4)


@pytest.mark.parametrize("name", [*AGENTS, "auto", "gp_mpc"])
def test_every_agent_and_its_policy_keep_to_the_masks(name, tmp_path):
    env = gymnasium.make("Barred-v0", in_info=name != "kovi")
    agent = agent_for(env, agent=name)
    train(agent, env, 10)
    agent.save(tmp_path / "agent.pt")
    loaded = load_agent(tmp_path / "agent.pt")
    assert train(loaded, env, 2).returns.tolist() == train(agent, env, 2).returns.tolist()
    agent.policy().save(tmp_path / "policy.pt")
    (earned,) = play_policy(load_policy(tmp_path / "policy.pt"), env, 1, 0)["return"]
    if name != "random":  # the environment itself fails on a masked action
        assert earned == pytest.approx(BEST)


@pytest.mark.parametrize(
    "options", [{}, {"agent": "kovi"}, {"agent": "ucbvi"}, {"max_points": 40}, {"pooled": False}]
)
def test_the_value_of_an_untried_masked_action_does_not_leak(options):
    env = Barred()
    agent = agent_for(env, 12, **options)
    train(agent, env, 80 if "pooled" in options else 25)
    value = agent.learner.plan.value(tensor([[0.0]]), 6).item()
    assert value == pytest.approx(-0.4 * 6, abs=0.05)
    assert agent.policy().act([0.0], 0) == 1  # with no mask it keeps to those that it has seen


def test_changing_masks_are_averaged_and_come_from_act():
    agent = make_agent(spaces.Discrete(2), spaces.Discrete(2), 2, agent="kovi", ridge=1e-9, beta=0)
    for episode in range(8):
        agent.observe(0, agent.act(0, 0, [1, 0]), 0.0, 1, step=0)
        action = agent.act(1, 1, mask=[episode % 4 == 0, episode % 4 > 0])
        agent.observe(1, action, 4.0 * (action == 0), 0, step=1, terminated=True)
    assert agent.data.next_masks[::2].sum(0).tolist() == [2, 6]
    assert agent.policy()([[0]], 0)[0, 0].item() == pytest.approx(1)


def test_a_mask_for_each_part_and_a_repeat_that_is_cut_short():
    agent = make_agent(Line.observation_space, spaces.MultiDiscrete([2, 3]), 9, repeat=3)
    assert agent.act([0.0], 0, ([0, 1], [0, 0, 1])).tolist() == [1, 2]
    assert agent.act([0.0], 1, [1, 0, 0, 1, 0]).tolist() == [0, 1]


@pytest.mark.parametrize("space", [spaces.MultiDiscrete([2, 2]), spaces.MultiBinary(2)])
def test_with_two_parts_of_two_the_shape_says_what_the_flags_are(space):
    agent, flags = make_agent(Line.observation_space, space, 9), np.array([0, 1, 0, 0])
    assert agent.act([0.0], 0, ([0, 1], [1, 0])).tolist() == [1, 0]
    assert agent.act([0.0], 0, flags[:, None]).tolist() == [0, 1]
    for unclear in (flags, flags.tolist(), flags.reshape(2, 2)):
        with pytest.raises(InputError, match="each part or each combination"):
            agent.act([0.0], 0, unclear)
    env = SimpleNamespace(action_space=space, action_masks=lambda: np.array([0, 1, 1, 0]))
    with pytest.warns(DataWarning, match="each part's flags"):
        assert agent.act([0.0], 0, mask_of(env, {})).tolist() == [1, 0]


@pytest.mark.parametrize(
    ("space", "mask", "message"),
    [
        (spaces.Discrete(3), [1, 0], "3 flags"),
        (spaces.Discrete(3), [0, 1, 2], "each 0 or 1"),
        (spaces.Discrete(3), [0, 0, 0], "allows no action"),
        (spaces.Box(0, 1, (1,)), [1], "discrete"),
    ],
)
def test_a_bad_mask_is_named(space, mask, message):
    with pytest.raises(InputError, match=message):
        make_agent(Line.observation_space, space, 3).act([0.0], 0, mask)


def test_a_learner_from_before_masks_is_told_of_them():
    with pytest.warns(DataWarning, match="ignores the masks"):
        agent_for(Line(), 3, agent=Bandit).act([0.0], 0, [1, 0, 0])


@pytest.mark.parametrize("first", [0, 15])
def test_a_run_stores_its_masks_resumes_and_serves_as_a_log(run, command, first):
    words = ("env=gym", "env.id=Barred-v0", f"+env.kwargs.from_step={first}")
    rows = table(run(*words, "episodes=4", name="whole") / "transitions.csv")
    assert {row["next_mask_2"] for row in rows[first:]} == {"0", "1"}
    assert [row["mask_0"] for row in rows] == ["0"] * first + ["1"] * (48 - first)
    if not first:
        folder = run(*words, "episodes=2")
        assert "learns again" not in command("resume=run", "episodes=3")
        (folder / "agent.pt").unlink()
        command("resume=run", "episodes=4")
        assert table(folder / "transitions.csv") == rows
    agent = agent_for(Line(), 12)
    agent.observe_log("whole/transitions.csv")
    assert agent.data.next_masks[first:, 0].all()


def test_taxi_never_tries_an_illegal_move():
    env = gymnasium.make("Taxi-v4", max_episode_steps=40)
    agent = agent_for(env, agent="kovi")
    assert train(agent, env, 5).regret_kind == "oracle"
    assert agent.data.rewards.min() == -1
