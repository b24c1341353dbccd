"""A historian's export, as it is really saved."""

import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces

from kgp_rl import InputError, make_agent

CLEAN = """Time,TT1,Heater [W]
2024-03-14 10:00:00,20.5,100
2024-03-14 10:00:10,21.25,200.5
2024-03-14 10:00:20,22,0
2024-03-14 12:00:00,30,50
2024-03-14 12:00:10,31,60
"""
ROWS = [
    [0, 0, 20.5, 100, -28.75, 21.25, 0, 0],
    [0, 1, 21.25, 200.5, -28, 22, 0, 1],
    [1, 0, 30, 50, -19, 31, 0, 1],
]
NAMES = {"observations": ["TT1"], "actions": ["Heater [W]"], "time": "Time"}
HEADER, *LINES = CLEAN.splitlines()


def oven(horizon=10, **options):
    options = {"objective": lambda s, a, n: -(n[:, 0] - 50).abs(), "agent": "random"} | options
    return make_agent(spaces.Box(0, 99, (1,)), spaces.Box(0, 300, (1,)), horizon, **options)


@pytest.fixture
def read(tmp_path):
    def call(content, horizon=10, **names):
        agent, path = oven(horizon), tmp_path / "log.csv"
        path.write_bytes(content.encode())
        try:
            call.said = agent.observe_log(path, **NAMES | names)
        except InputError:
            assert agent.data.size == 0
            raise
        return agent.data.rows.tolist()

    return call


def timed(seconds, sensor, actuator):
    rows = zip(seconds, sensor, actuator, strict=True)
    return "\n".join([HEADER, *(",".join(map(str, row)) for row in rows)])


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        "Oven 2\n\n" + CLEAN.replace(",", ";").replace(".", ",").replace("W]", "W]\n;degC;W"),
        "\ufeff" + CLEAN.upper().replace("\n", "\r\n\r\n").replace(",", "\t"),
        CLEAN.replace("\n", ",Good\n") + HEADER + "\nTotal,124.75,410.5\n,,,\n",
        "\n".join([HEADER, *LINES[::-1], LINES[1]]),
        *(
            CLEAN.replace("2024-03-14", date)
            for date in ("14.03.2024", "3/14/2024", "03/04/2024", "14-Mar-24", "2024/03/14", "")
        ),
        CLEAN.replace(" 1", "T1").replace("0,2", "0.000+01:00,2").replace("0,3", "0+01:00,3"),
        timed([0, 10.3, 20, 500, 510], [20.5, 21.25, 22, 30, 31], [100, 200.5, 0, 50, 60]),
    ],
)
def test_every_spelling_gives_the_same_transitions(read, content):
    assert read(content) == ROWS


@pytest.mark.parametrize("index", [None, "Time"])
def test_a_dataframe_gives_them_too(index):
    frame = pd.DataFrame([line.split(",") for line in LINES], columns=HEADER.split(","))
    frame = frame.astype({"Time": "datetime64[ns]", "TT1": float, "Heater [W]": float})
    agent, again = oven(), oven()
    agent.observe_log(frame.set_index(index) if index else frame, **NAMES)
    again.observe_log(pd.DataFrame(ROWS, columns=again.columns.names))
    assert agent.data.rows.tolist() == again.data.rows.tolist() == ROWS


def test_missing_readings_and_the_horizon_split_episodes_and_it_says_so(read):
    sensor, actuator = [1, 2, "Bad", 4, 5, 6, 7, 8, 9], [0, 0, 0, 0, 0, 0, 0, "", 0]
    rows = np.array(read(timed(range(0, 45, 5), sensor, actuator) + "\nTotal,1,1", horizon=3))
    assert rows[:, :3].tolist() == [[0, 0, 1], [1, 0, 4], [1, 1, 5], [1, 2, 6], [2, 0, 7]]
    assert read.said == (
        "Read 10 rows, sampled every 5 s: 5 transitions in 3 episodes. "
        "Rows left out: 1 without a time, 2 with a missing reading."
    )


def test_uneven_sampling_is_refused_or_resampled(read):
    content = timed([0, 4, 10, 15, 22], [0, 8, 20, 30, 44], [10, 20, 100, 0, 0])
    with pytest.raises(InputError, match=r"line 3.*uneven.*sampling=5"):
        read(content)
    rows = np.array(read(content, sampling=10))
    assert np.allclose(rows[:, [2, 3, 5]], [[0, 16, 20], [20, 50, 40]])


def test_an_ambiguous_date_needs_a_format_only_if_it_matters(read):
    content = timed(
        ["01/02/2024 23:59", "02/02/2024 00:00", "02/02/2024 00:01"], [1, 2, 3], [0] * 3
    )
    with pytest.raises(InputError, match=r"line 3.*day or the month.*time_format"):
        read(content)
    rows = read(content, time_format="%d/%m/%Y %H:%M")
    assert [row[:3] for row in rows] == [[0, 0, 1], [0, 1, 2]] and "every 60 s" in read.said


@pytest.mark.parametrize(
    ("content", "names", "message"),
    [
        (CLEAN, {"observations": ["TT2"]}, "no column named 'TT2'.*TT1"),
        (CLEAN, {"observations": ["TT1", "TT2"]}, "list of 1 column"),
        (CLEAN, {"actions": "TT1"}, "named twice"),
        (CLEAN, {"tme": "Time"}, "Did you mean log.time"),
        (CLEAN, {"sampling": 1e-9}, "rows. Raise it"),
        (CLEAN, {"time_format": "%Q"}, "time_format"),
        (CLEAN.replace("200.5", "2005"), {}, r"line 3, column Heater \[W\].*outside"),
        (CLEAN.replace("21.25", "21 degC"), {}, "line 3, column TT1.*not a number"),
        (CLEAN.replace("20.5", "20,5"), {}, "line 2, column 4: more cells"),
        (CLEAN.replace(",", ";").replace("20.5", "20,5"), {}, "mixes points and commas"),
        (timed([0, 1], ["1.000", 2], [0, 0]).replace(",", ";"), {}, "thousands"),
        (CLEAN.replace("10:00:20", "10:00:10"), {}, "line 4.*twice"),
        (CLEAN.replace("10:00:20", "10:61:00"), {}, "line 4.*not a time"),
        (CLEAN.replace("21.25", '"21.25'), {}, "line 3: a quote"),
        (timed([0, 1], ["Bad", ""], [0, 0]), {}, "TT1 holds no numbers"),
        (HEADER, {}, "no times"),
        ("", {}, "no header"),
    ],
)
def test_what_is_wrong_or_ambiguous_is_named(read, content, names, message):
    with pytest.raises(InputError, match=message):
        read(content, **names)


def test_it_needs_an_objective():
    with pytest.raises(InputError, match="objective"):
        oven(objective=None).observe_log("log.csv", **NAMES)
