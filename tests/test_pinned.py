"""Q on fixed data, held to stored numbers.

pinned/data.npz holds random episodes, and pinned/q.npz what commit 2b252f4 computed from them.
A change that is meant to move these numbers replaces only the entries that it moves. So the cases
with no termination and no preset, and the policies with a known reward, are from later commits,
and the usual policy's Q is from 1d92af1.
"""

import numpy as np
import pytest
import torch
from support import AGENTS, ROOT, from_command_line, tensor

from kgp_rl import InputError, load_agent
from kgp_rl.agents.factory import unplanned_agent
from kgp_rl.storage.spaces import restore

pytestmark = pytest.mark.filterwarnings("ignore::kgp_rl.errors.LogWarning")

PINNED = ROOT / "tests" / "pinned"
PLANNERS = [name for name in AGENTS if name != "random"]
WELL = "env=inertial_well env.horizon=12"
PENDULUM = "env=gym env.id=Pendulum-v1 env.horizon=12"
CLIFF = "env=gym env.id=CliffWalking-v1 env.horizon=12 agent.learn_hyperparameters=false"
PRESETS = ("textbook", "paper_double_well", "paper_gridworld", "paper_gridworld_printed", "theory")
OWN_KERNELS = {"lsvi_ucb": "linear", "ucbvi": "delta"}
CASES = [
    *(f"agent={name} {task}" for name in PLANNERS for task in (WELL, PENDULUM, CLIFF)),
    *(
        f"agent={name} experiment={preset}"
        for name in PLANNERS
        for preset in PRESETS
        if name not in OWN_KERNELS or preset == "textbook"
    ),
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
    on_the_grid = " agent.action_grid=3" if case == f"agent=kovi_proj {PENDULUM}" else ""
    agent, env = from_command_line(case + on_the_grid)
    rows = np.load(PINNED / "data.npz")[data_key(env, agent.horizon)]
    for episodes in (range(4), range(4, 8)):
        show(agent, rows[np.isin(rows[:, 0], episodes)])
        agent.plan()
    show(agent, rows[rows[:, 0] == 8])
    return readings(agent, rows[-4:, agent.columns.state])


def data_key(env, horizon):
    return f"{env.spec.name} {env.spec.kwargs.get('size', '')} {horizon}"


@pytest.mark.parametrize("case", CASES)
def test_q_is_as_pinned(case):
    # This network's fit amplifies rounding: processors differ by up to 1%.
    tolerance = 0.05 if case == "agent=novi experiment=paper_double_well" else 1e-5
    expected = np.load(PINNED / "q.npz")[case]
    assert np.abs(measure(case) - expected).max() <= tolerance * np.abs(expected).max()


@pytest.mark.parametrize("preset", PRESETS[1:])
@pytest.mark.parametrize("name", OWN_KERNELS)
def test_a_presets_kernel_does_not_replace_the_one_that_defines_an_agent(name, preset):
    own = measure(f"agent={name} experiment={preset}")
    assert np.array_equal(
        own, measure(f"agent=kovi experiment={preset} kernel={OWN_KERNELS[name]}")
    )
    assert not np.allclose(own, np.load(PINNED / "q.npz")[f"agent=kovi experiment={preset}"])


FORMAT_1 = pytest.mark.parametrize("path", sorted(PINNED.glob("*.pt")), ids=lambda path: path.stem)
"""Each of these agents repeats an action twice, and was saved at step 5, within a repeat."""


def observations(agent, states):
    space = agent.columns.observations.space
    return [state.reshape(space.shape).astype(space.dtype) for state in states]


@FORMAT_1
def test_an_agent_of_format_1_opens_whole(path):
    saved = torch.load(path, weights_only=True)
    agent = load_agent(path)
    assert np.array_equal(agent.data.rows, saved["transitions"])
    assert {key: agent.recipe[key] for key in saved["recipe"]} == saved["recipe"]

    # It finishes the repeat whatever it observes, and records that step in the same episode.
    for state in observations(agent, agent.data.states[:12:4]):
        assert load_agent(path).act(state, 5) == saved["held"]
    with pytest.raises(InputError, match="step"):
        agent.observe(state, saved["held"], 0.0, state.copy(), step=6)
    agent.observe(state, saved["held"], 0.0, state.copy(), step=5)
    assert agent.data.rows[-2:, :2].tolist() == [[9, 4], [9, 5]]


@FORMAT_1
def test_an_agent_of_format_1_goes_on_as_a_new_one_with_its_options_and_data(path):
    saved = torch.load(path, weights_only=True)
    rows = saved["transitions"].numpy()
    spaces = {key: restore(saved["recipe"][key]) for key in ("observation_space", "action_space")}
    new = unplanned_agent(**saved["recipe"] | spaces, device="cpu")
    new.plan()
    for size, _ in saved["plans"]:
        show(new, rows[new.data.size : size])
        new.plan()
    show(new, rows[new.data.size :])

    loaded = load_agent(path)
    states = rows[-4:, new.columns.state]
    assert np.array_equal(readings(loaded, states), readings(new, states))
    for agent in (loaded, new):
        show(agent, rows[rows[:, 0] == 0])
        agent.plan()
    assert np.array_equal(readings(loaded, states), readings(new, states))
