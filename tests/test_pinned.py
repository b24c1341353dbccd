"""Q on fixed data, held to stored numbers.

pinned/data.npz holds random episodes, and pinned/q.npz what commit 2b252f4 computed from them.
A change that is meant to move these numbers replaces only the entries that it moves. So the cases
with no termination and no preset, and the policies with a known reward, are from later commits,
and the usual policy's Q is from 1d92af1.
"""

import gymnasium
import numpy as np
import pytest
import torch
from support import AGENTS, ROOT, from_command_line, tensor

from kgp_rl import load_agent

PINNED = ROOT / "tests" / "pinned"
PLANNERS = [name for name in AGENTS if name != "random"]
WELL = "env=inertial_well env.horizon=12"
PENDULUM = "env=gym env.id=Pendulum-v1 env.horizon=12"
CLIFF = "env=gym env.id=CliffWalking-v1 env.horizon=12 agent.learn_hyperparameters=false"
PRESETS = ("textbook", "paper_double_well", "paper_gridworld", "paper_gridworld_printed", "theory")
CASES = [
    *(f"agent={name} {task}" for name in PLANNERS for task in (WELL, PENDULUM, CLIFF)),
    *(f"agent={name} experiment={preset}" for name in PLANNERS for preset in PRESETS),
    "experiment=reference env.horizon=6",
    *(
        f"{WELL} {change}"
        for change in (
            "agent.max_points=40",
            "agent.max_points=40 agent=kovi",
            "agent.reward=separate",
            "agent.reward=known",
            "agent.repeat=3",
            "agent.buffer=50",
            "agent.pooled=false agent.learn_hyperparameters=true",
            "agent.projection.weights=visits agent.projection.optimistic=true",
        )
    ),
]


def show(agent, rows):
    columns = agent.columns
    for row in rows:
        state, action, after = (
            part.reshape(layout.space.shape).astype(layout.space.dtype)
            for part, layout in (
                (row[columns.state], columns.observations),
                (row[columns.action], columns.actions),
                (row[columns.next_state], columns.observations),
            )
        )
        agent.observe(
            state, action, row[columns.reward], after, step=int(row[1]), terminated=row[-2]
        )


def readings(agent, states):
    """The plan's optimistic Q, the scores that the agent acts on, and both policies' Q."""
    plan = agent.learner.plan
    last = agent.horizon - 1
    planned = [plan.predict(tensor(states), h)[0] for h in (0, len(plan.stages) - 1)]
    acting = [
        tensor([agent.learner.scores(state, step)[0] for state in states]) for step in (0, last)
    ]
    frozen = [agent.policy(pessimistic=flag)(states, 1) for flag in (False, True)]
    return torch.stack([*planned, *acting, *frozen]).numpy()


def measure(case):
    """Plan on four episodes and on eight. Then read Q, with a ninth that no plan has seen."""
    agent, env = from_command_line(case)
    rows = np.load(PINNED / "data.npz")[data_key(env, agent.horizon)]
    for episodes in (range(4), range(4, 8)):
        show(agent, rows[np.isin(rows[:, 0], episodes)])
        agent.plan()
    show(agent, rows[rows[:, 0] == 8])
    return readings(agent, rows[-4:, agent.columns.state])


def data_key(env, horizon):
    return f"{env.spec.name} {env.spec.kwargs.get('size', '')} {horizon}"


def assert_close(got, expected, tolerance=1e-5):
    assert np.abs(got - expected).max() <= tolerance * np.abs(expected).max()


@pytest.mark.parametrize("case", CASES)
def test_q_is_as_pinned(case):
    # This network's fit amplifies rounding: processors differ by up to 1%.
    tolerance = 0.05 if case == "agent=novi experiment=paper_double_well" else 1e-5
    assert_close(measure(case), np.load(PINNED / "q.npz")[case], tolerance)


@pytest.mark.parametrize("path", sorted(PINNED.glob("*.pt")), ids=lambda path: path.stem)
def test_an_agent_of_format_1_goes_on_as_it_did(path):
    """Each was saved at step 5 of an episode, in the middle of a hold."""
    agent, expected = load_agent(path), np.load(PINNED / "continued.npz")
    states = expected[f"{path.stem} states"]
    observation = (
        int if isinstance(agent.columns.observations.space, gymnasium.spaces.Discrete) else np.array
    )
    actions = [agent.act(observation(s.squeeze()), step) for step, s in enumerate(states, 5)]
    assert actions == expected[f"{path.stem} actions"].tolist()
    assert_close(readings(agent, states), expected[f"{path.stem} q"])
