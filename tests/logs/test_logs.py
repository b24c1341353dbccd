import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from support import agent_for

from kgp_rl import InputError, make_agent
from kgp_rl.errors import DataWarning
from kgp_rl.runs.loop import play_policy

HEADER = "episode,step,obs_0,action_0,reward,next_obs_0,terminated,truncated"
CLEAN = f"{HEADER}\n0,0,0.5,1,-1.25,0.75,0,0\n0,1,0.75,2,2e-3,1.0,1,0\n"
ROWS = [[0, 0, 0.5, 1, -1.25, 0.75, 0, 0], [0, 1, 0.75, 2, 0.002, 1, 1, 0]]
LINES = CLEAN.splitlines()


@pytest.fixture
def read(tmp_path):
    def call(content):
        path = tmp_path / "log.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        agent = make_agent(spaces.Box(-1, 1, (1,)), spaces.Discrete(3), 5, agent="random")
        agent.observe_log(path)
        return agent.data.rows.tolist()

    return call


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.replace(",", ";").replace(".", ","),
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        "\ufeff" + CLEAN.replace("\n", "\r\n").upper(),
        CLEAN.replace("\n", "\r").strip(),
        "Rig 4, night shift\n\n" + CLEAN.replace("\n", "\n,,,,,,,\n\n"),
        CLEAN.replace("1,0\n", "TRUE,False\n").replace("next_obs_0", "Next Obs 0"),
        CLEAN.replace("-1.25", "\N{MINUS SIGN}1.25"),
        "\n".join(",".join(line.split(",")[::-1]) for line in LINES),
        "\n".join(f'"20 °C, dry",{line},' for line in LINES),
        "\n".join(",".join(f'"{c.replace(".", ",")}"' for c in line.split(",")) for line in LINES),
        "\n".join([*LINES[:2], HEADER, LINES[2]]),
    ],
)
def test_files_as_people_save_them(read, content):
    assert read(content) == ROWS


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("-1.25", "n/a"), "line 2, column reward: 'n/a' is not a number"),
        (CLEAN.replace("2e-3", ""), "line 3, column reward"),
        (CLEAN.replace("2e-3", "NaN"), "line 3, column reward: nan is not finite"),
        (CLEAN.replace(",2,", ",7,"), "line 3, column action_0"),
        (CLEAN.replace("0,1,0.75", "0,5,0.75"), "line 3, column step"),
        (CLEAN.replace("1,0\n", "2,0\n"), "line 3, column terminated"),
        (CLEAN.replace("0.5", "0,5"), "line 2, column 9"),
        (CLEAN.replace(",", ";").replace("0.5", "0,5"), "line 2, .*one decimal mark"),
        (f'{HEADER}\n0,0,0,1,"1,250",1,0,0\n', "line 2, column reward: .*thousands"),
        (CLEAN.replace("reward", "gain"), "line 1: there is no column reward"),
        (CLEAN.replace("truncated", "truncated,Reward"), "reward occurs twice"),
        (CLEAN.replace("truncated", "truncated,obs_1"), "obs_1 is not in the spaces"),
        (CLEAN.encode("utf-16"), "UTF-8"),
        (HEADER, "no transitions"),
    ],
)
def test_refusals_name_the_place(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


TWO = [
    [episode, step, step / 8, step % 3, -1 - episode - step / 4, (step + 1) / 8, 0, step == 3]
    for episode in (0, 1)
    for step in range(4)
]


def written(rows, change=lambda row: row, end=""):
    lines = (",".join(map(str, change(list(row)))) + end for row in rows)
    return "\n".join([HEADER + ",note" * bool(end), *lines])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "content",
    [
        written(TWO, lambda row: [row[0] + 1, row[1] + 1, *row[2:]]),
        written(TWO, lambda row: [row[0], 100 + 4 * row[0] + row[1], *row[2:]]),
        written(TWO, lambda row: [0, 4 * row[0] + row[1], *row[2:]]),
        written(TWO, lambda row: [("run 9.1", "run 10")[row[0]], *row[1:]]),
        written(TWO, lambda row: [7.0 - row[0], *row[1:]]),
        written(TWO, lambda row: [0, *row[1:]]),
        written(TWO, end=',"a note\nof two lines, with a comma"'),
    ],
)
def test_episodes_and_steps_may_be_counted_in_other_ways(read, content):
    assert read(content) == TWO


@pytest.mark.parametrize(
    ("rows", "notice"),
    [
        (TWO[::-1], "line 2: rows are out of order"),
        ([TWO[i] for i in (0, 4, 1, 5, 2, 6, 3, 7)], "line 4: rows are out of order"),
        ([*TWO[:3], *TWO[1:]], "line 5: repeated rows are left out, 2 in all"),
        ([*TWO, np.sum(TWO, 0)], "line 10: totals"),
        ([*TWO, ["Mean", *np.mean(TWO, 0)[1:]]], "line 10: totals or means"),
    ],
)
def test_what_is_mended_is_said(read, rows, notice):
    with pytest.warns(DataWarning, match=notice):
        assert read(written(rows)) == TWO


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (written(TWO, end=",ok").replace("ok", '"open', 1), "line 2: a quote"),
        (written(TWO, end=',"open'), "line 2: a quote"),
        (written([*TWO[:3], [0, 2, 0, 0, 0, 0, 0, 0]]), "line 5: step 2 is out of order, or comes"),
        (HEADER.replace(",", ";") + "\n0;0;0;1;1,000;1;0;0", "line 2, column reward.*thousands"),
    ],
)
def test_what_cannot_be_mended_is_refused(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


def test_an_action_outside_its_box_is_refused(tmp_path):
    agent = make_agent(spaces.Box(-1, 1, (1,)), spaces.Box(0, 1.5, (1,)), 5, agent="random")
    (tmp_path / "log.csv").write_text(written(TWO))
    with pytest.raises(InputError, match="line 4, column action_0: 2 is outside Box"):
        agent.observe_log(tmp_path / "log.csv")


def test_a_pessimistic_policy_from_another_controllers_log(tmp_path):
    """The old controller is noisy, never holds an action, and acts off the grid."""
    env, rng, rows = gymnasium.make("MountainCarContinuous-v0"), np.random.default_rng(0), []
    for episode in range(8):
        state, terminated = env.reset(seed=episode)[0], False
        for step in range(999):
            action = np.clip(0.7 * np.sign(state[1:]) + 0.5 * rng.normal(size=1), -1, 1)
            after, reward, terminated, truncated, _ = env.step(action)
            rows.append([episode, step, *state, *action, reward, *after, terminated, truncated])
            state = after
            if terminated:
                break
    agent = agent_for(env)
    np.savetxt(
        tmp_path / "log.csv", rows, delimiter=",", header=",".join(agent.columns.names), comments=""
    )
    agent.observe_log(tmp_path / "log.csv")
    policy = agent.policy(pessimistic=True)
    assert (agent.episodes, policy.repeat) == (8, 1)
    assert play_policy(policy, env, 5, seed=0)["return"].mean() > 80
