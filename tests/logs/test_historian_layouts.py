"""The layouts, times and faults of real historians' exports."""

import io
import warnings

import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces
from scipy.signal import lfilter

from kgp_rl import InputError, make_agent
from kgp_rl.errors import DataWarning

NAMES = {"observations": "T", "actions": "U", "time": "Time"}


def history(rows=60, start="2025-03-31 23:57", step="6s"):
    rng, temperature = np.random.default_rng(0), [40.0]
    power = np.repeat(rng.uniform(10, 70, rows).round(1), 5)[:rows]
    for u in power[:-1]:
        temperature.append(20 + 0.9 * (temperature[-1] - 20) + 0.08 * u)
    noisy = (temperature + rng.normal(0, 0.05, rows)).round(3)
    return pd.DataFrame(
        {"Time": pd.date_range(start, periods=rows, freq=step), "T": noisy, "U": power}
    )


def read(source, **options):
    """Rows of (reading, action, next reading)."""
    box = spaces.Box(-np.inf, np.inf, (1,), np.float64), spaces.Box(0, 100, (1,), np.float64)
    agent = make_agent(*box, 10_000, agent="random", objective=lambda s, a, n: -n[:, 0])
    read.said = agent.observe_log(source, **NAMES | options)
    return agent.data.rows[:, [2, 3, 5]]


def saved(table, **options):
    return io.StringIO(table.to_csv(**{"index": False} | options))


LOG = history()
ROWS, TIME = np.c_[LOG["T"][:-1], LOG["U"][:-1], LOG["T"][1:]], LOG["Time"]
ELAPSED = TIME - TIME[0]
EPOCH = (TIME - pd.Timestamp(0)).dt.total_seconds().astype(int)
TALL = LOG.melt("Time", var_name="Tag", value_name="Value")


@pytest.mark.parametrize(
    "times",
    [
        ELAPSED,
        ELAPSED.astype(str).str[-8:],
        EPOCH,
        EPOCH * 1000,
        EPOCH * 10**9,
        (EPOCH / 86400 + 25569).round(8),
        TIME.dt.tz_localize("Europe/Berlin"),
        *map(
            TIME.dt.strftime, ["%Y%m%d%H%M%S", "%Y%m%dT%H%M%S", "%Y-%m-%d %H:%M:%S UTC", "%H:%M:%S"]
        ),
        *map(
            TIME.dt.strftime,
            ["%m/%d/%Y %I:%M:%S %p", "%Y-%m-%d %I:%M:%S %p", "%d.%m.%Y %H:%M:%S,000"],
        ),
    ],
)
def test_every_kind_of_time_gives_the_same_rows(times):
    for source in LOG.assign(Time=times), saved(LOG.assign(Time=times)):
        assert np.array_equal(read(source), ROWS) and "every 6 s" in read.said


def test_the_unit_of_plain_numbers_comes_from_the_title_or_is_asked_for():
    log = LOG.assign(Time=6000 * np.arange(60))
    with pytest.raises(InputError, match="time_unit"):
        read(log, sampling=6)
    assert np.allclose(read(log, sampling=6, time_unit="ms"), ROWS)
    assert np.allclose(
        read(log.rename(columns={"Time": "t [ms]"}), time="t [ms]", sampling=6), ROWS
    )
    with pytest.raises(InputError, match=r"spreadsheet's days.*time_unit"):
        read(LOG.assign(Time=45000 + 1.7341e-5 * np.arange(60)))


@pytest.mark.parametrize("time", ["Time", ["Date", "Time"]])
@pytest.mark.parametrize("form", ["%Y-%m-%d", "%d.%m.%Y"])
def test_a_date_and_a_time_of_day_keep_two_days_apart(time, form):
    log = pd.concat([history(30, "2025-03-14 08:00"), history(30, "2025-03-15 08:00:03")])
    log = log.assign(Date=log["Time"].dt.strftime(form), Time=log["Time"].dt.time)
    with warnings.catch_warnings(action="error"):
        assert np.array_equal(read(saved(log), time=time), np.tile(read(history(30)), (2, 1)))


@pytest.mark.parametrize(("jitter", "sampling"), [(0, None), (3e5, 6)])
def test_the_two_hours_of_a_change_of_the_clocks_follow_each_other(jitter, sampling):
    log = history(1500, "2025-10-25 23:40")
    log["Time"] += pd.to_timedelta(np.random.default_rng(1).uniform(0, jitter, 1500), "us")
    local = log["Time"].dt.tz_localize("UTC").dt.tz_convert("Europe/Berlin").dt.tz_localize(None)
    assert np.allclose(
        read(log.assign(Time=local), sampling=sampling), read(log, sampling=sampling)
    )


@pytest.mark.parametrize("step", ["5min", "30min", "1h"])
@pytest.mark.parametrize(
    ("zone", "start"),
    [
        ("Europe/Madrid", "2025-10-25 23:00"),
        ("Europe/Dublin", "2025-10-25 23:00"),
        ("America/New_York", "2025-11-02 04:00"),
        ("Australia/Melbourne", "2025-04-05 14:00"),
    ],
)
def test_the_repeated_hour_is_found_in_any_zone_order_and_layout(zone, start, step):
    log = history(60, start, step)
    local = log.assign(
        Time=log["Time"].dt.tz_localize("UTC").dt.tz_convert(zone).dt.tz_localize(None)
    )
    for source in local, saved(local), saved(local[::-1]), saved(local.melt("Time")):
        assert np.array_equal(read(source), read(log))


@pytest.mark.parametrize(
    "form",
    [
        "%d-%b-%Y %H:%M:%S",
        "%d-%b-%y %H:%M",
        "%d %B %Y %H:%M",
        "%b %d, %Y %I:%M:%S %p",
        "%B %-d, %Y %-I:%M %p",
        "%a, %d %b %Y %H:%M:%S",
        "%Y-%b-%d %H:%M",
        "%-m/%-d/%Y %-I:%M:%S %p",
        "%Y-%m-%d %I:%M%p",
        "%d/%m/%Y %I:%M %P",
    ],
)
@pytest.mark.parametrize("start", ["2025-05-31 11:00", "2025-05-31 00:00", "2025-04-30 12:30"])
def test_names_of_months_and_twelve_hours_read_as_a_clean_log_does(form, start):
    log = history(60, start, "30min")
    assert np.array_equal(read(saved(log.assign(Time=log["Time"].dt.strftime(form)))), read(log))


def test_extra_columns_of_a_frame_are_ignored():
    for frame in LOG.reset_index().reset_index(), LOG.assign(index="a").set_index("Time"):
        assert np.array_equal(read(frame), ROWS)


@pytest.mark.parametrize(("pole", "dead"), [(0.0, 0), (0.3, 0), (0.5, 14)])
def test_a_sensor_without_noise_that_rests_or_saturates_is_not_frozen(pole, dead):
    power = np.random.default_rng(0).uniform(0, 100, 40).repeat(24)
    flow = lfilter([0] * (dead + 1) + [1 - pole], [1, -pole], power.clip(None, 70)).round(1)
    log = pd.DataFrame({"Time": np.arange(len(flow)), "T": flow, "U": power})
    with warnings.catch_warnings(action="error"):
        assert len(read(log)) == len(log) - 1
    log.loc[300:600, "T"] = 33.3
    with pytest.warns(DataWarning, match="T is frozen"):
        assert len(read(log)) < len(log) - 290


@pytest.mark.parametrize("hold", [1, 8])
@pytest.mark.parametrize("pole", [0.0, 0.5, 0.9])
def test_an_action_that_shows_in_its_own_row_is_moved_up(pole, hold):
    rng = np.random.default_rng(0)
    power = rng.uniform(20, 80, 400 // hold).repeat(hold)
    flow = lfilter([1 - pole], [1, -pole], power - 50) + rng.normal(50, 0.1, 400)
    log = pd.DataFrame({"Time": np.arange(400), "T": flow, "U": power})
    assert np.array_equal(read(log), np.c_[flow[:-1], power[1:], flow[1:]])
    assert "same_row" in read.said
    assert np.array_equal(read(log, same_row=False)[:, 1], power[:-1])


@pytest.mark.parametrize("noise", [0.0, 0.3])
@pytest.mark.parametrize(
    "law",
    [
        lambda error, total, last: 50 + 8 * error,
        lambda error, total, last: 50 + 3 * error + 0.4 * total,
        lambda error, total, last: round(50 + error + 0.2 * total),
        lambda error, total, last: last if abs(error) < 0.5 else 100.0 * (error > 0),
    ],
    ids=["P", "PI", "a coarse PI", "a thermostat"],
)
def test_a_controllers_answer_to_its_own_row_is_not_taken_for_the_cause(law, noise):
    rng, level, total, power, rows = np.random.default_rng(0), 0.0, 0.0, 50.0, []
    for t, upset in enumerate(rng.normal(0, 3, 600) * (rng.random(600) < 0.03)):
        seen = level + noise * rng.normal()
        total -= seen
        power = np.clip(law(-seen, total, power), 0, 100)
        rows.append([t, seen, power])
        level = 0.9 * level + 0.02 * (power - 50) + upset
    with warnings.catch_warnings(action="ignore", category=DataWarning):
        read(pd.DataFrame(rows, columns=["Time", "T", "U"]))
    assert "same_row" not in read.said


def test_of_two_rows_at_one_time_the_later_action_counts():
    log = pd.concat([LOG.assign(U=LOG["U"].shift())[5::5], LOG]).sort_values("Time", kind="stable")
    assert np.array_equal(read(log), ROWS) and np.array_equal(read(log[::-1]), ROWS)


def workbook(table):
    with pd.ExcelWriter(file := io.BytesIO()) as book:
        pd.DataFrame([["Oven 2"]]).to_excel(book, sheet_name="Notes")
        table.to_excel(book, sheet_name="Data", index=False, startrow=2)
    return io.BytesIO(file.getvalue())


OWN_TIMES = pd.concat([LOG[["Time", "T"]], LOG[["Time", "U"]]], axis=1)
SPLIT = LOG.assign(Date=TIME.dt.normalize(), Time=TIME.dt.time)


@pytest.mark.parametrize(
    ("make", "options"),
    [
        (lambda: TALL, {}),
        (lambda: TALL.assign(Tag=TALL["Tag"].mask(TALL.index == 3, "t")), {}),
        (lambda: saved(LOG.assign(Quality=LOG["T"] + 150)), {}),
        (lambda: saved(SPLIT.assign(Date=EPOCH // 86400 + 25569)), {}),
        (lambda: saved(TALL.sort_values("Time"), sep=";", decimal=","), {}),
        (lambda: saved(pd.concat([TALL, TALL.assign(Tag="Mode", Value="3 of 4")])[::-1]), {}),
        (lambda: TALL.rename(columns={"Value": "PV"}).assign(Unit="K"), {"value": "PV"}),
        (lambda: saved(OWN_TIMES), {}),
        (
            lambda: OWN_TIMES.set_axis(["t1", "T", "t2", "U"], axis=1),
            {"time": {"T": "t1", "U": "t2"}},
        ),
        (lambda: LOG.rename(columns={"Time": "t"}), {"time": "t"}),
        (lambda: saved(LOG, header=False), {"observations": 1, "actions": 2, "time": 0}),
        (
            lambda: saved(LOG, sep=";", decimal=","),
            {"observations": [1], "actions": [2], "time": 0},
        ),
        (lambda: saved(LOG), {"observations": 1}),
        (lambda: LOG.set_index("Time"), {"observations": 0, "actions": 1}),
        (lambda: LOG[["T", "U"]].to_numpy(), {"observations": 0, "actions": 1, "time": None}),
        (lambda: io.BytesIO(saved(LOG).getvalue().encode("utf-16")), {"encoding": "utf-16"}),
        (lambda: workbook(LOG), {"sheet": "Data"}),
        (lambda: workbook(SPLIT), {"sheet": "Data"}),
    ],
)
def test_every_layout_gives_the_same_rows(make, options):
    assert np.array_equal(read(make(), **options), ROWS)


def test_each_tag_is_resampled_from_its_own_times():
    slow = read(LOG.assign(T=LOG["T"].where(LOG.index % 4 == 0)), sampling=24)
    assert np.allclose(slow[:, 1], LOG["U"].to_numpy().reshape(-1, 4).mean(1)[:14])
    on_change = LOG.assign(U=LOG["U"].where(LOG["U"].diff() != 0))
    assert np.allclose(read(on_change), ROWS) and "resampled to 6 s" in read.said
    late = TALL.assign(Time=TALL["Time"] + (TALL["Tag"] == "U").astype(int) * pd.Timedelta("600ms"))
    assert np.allclose(read(saved(late))[:, 1], 0.9 * ROWS[1:, 1] + 0.1 * ROWS[:-1, 1])


@pytest.mark.parametrize(
    ("title", "good", "bad", "options"),
    [
        ("Quality", "Good", "Bad", {}),
        ("T quality", 192, 0, {}),
        ("Flag", 0, 7, {"quality": "Flag"}),
    ],
)
def test_a_reading_of_bad_quality_is_missing(title, good, bad, options):
    log = LOG.assign(**{title: np.where(LOG.index == 10, bad, good)})
    assert np.array_equal(read(saved(log), **options), np.delete(ROWS, [9, 10], 0))
    assert np.array_equal(read(saved(log), quality=False), ROWS)
    tall = TALL.assign(Status=np.where(TALL.index == 10, bad, good))
    assert np.array_equal(read(tall), np.delete(ROWS, [9, 10], 0))


@pytest.mark.parametrize("sampling", [None, 30])
@pytest.mark.parametrize("tags", [["T"], ["T", "U"]])
def test_a_frozen_sensor_is_left_out(tags, sampling):
    log, lost = history(400), range(101, 250)
    frozen = log.assign(**{tag: log[tag].mask(log.index.isin(lost)).ffill() for tag in tags})
    with pytest.warns(DataWarning, match="row 101: T is frozen.*149 in all"):
        assert np.allclose(read(frozen, sampling=sampling), read(log.drop(lost), sampling=sampling))


def test_saturation_rest_coarse_steps_and_set_points_are_not_frozen():
    log, steps = history(600), np.arange(600)
    ramps = np.interp(steps, [0, 100, 200, 300, 450, 600], [0, 5, 5, 9, 9, 12])
    for column in log["T"].clip(None, 50), (log["T"] / 10).round(), steps // 100, ramps:
        with warnings.catch_warnings(action="error"):
            assert len(read(log.assign(T=column))) == 599


@pytest.mark.parametrize("outlier", [-999, 1e6, 0, 32767])
def test_a_sentinel_is_found_before_resampling_hides_it(outlier):
    log = history(400)
    with pytest.warns(DataWarning, match="row 100: T is far.* 1 in all"):
        rows = read(log.assign(T=log["T"].mask(log.index == 100, outlier)), sampling=30)
    assert np.allclose(rows, read(log, sampling=30), atol=1)


@pytest.mark.parametrize("burst", [[900.0] * 8, [1e6, 2e6, 1.5e6, 3e6]])
def test_a_burst_of_far_readings_is_left_out_before_resampling(burst):
    log = history(400)
    lost = range(200, 200 + len(burst))
    log.loc[lost, "T"] = burst
    with pytest.warns(DataWarning, match=f"row 200: T is far.* {len(burst)} in all"):
        assert read(log, sampling=6)[:, [0, 2]].max() <= log["T"].drop(lost).max() + 1e-9


def test_an_outage_is_not_bridged_by_a_long_step():
    log = history(400)
    for source in (
        log.drop(range(101, 140)),
        log.assign(U=log["U"].mask(log.index.isin(range(101, 140)))),
    ):
        assert len(read(source, sampling=60)) == 35 and "2 episodes" in read.said


@pytest.mark.parametrize(
    ("make", "options", "message"),
    [
        (lambda: io.BytesIO("T [°C]".encode("cp1252")), {}, "not in UTF-8.*encoding="),
        (lambda: io.BytesIO(b"T"), {"encoding": "klingon"}, "no encoding klingon"),
        (lambda: workbook(LOG), {"sheet": "Sheet9"}, "xlsx.*Sheet9"),
        (lambda: TALL, {"actions": "V"}, "tall.*no tag 'V'"),
        (lambda: saved(TALL), {"time": None}, "tall.*as time"),
        (lambda: TALL.rename(columns={"Value": "PV"}).assign(SP=1), {}, "as value"),
        (lambda: LOG, {"quality": "Q"}, "no column named 'Q'"),
        (lambda: LOG, {"time": {"T": "Time"}}, "no column for U"),
        (lambda: LOG, {"actions": 7}, "no column named 7"),
        (lambda: LOG, {"time_unit": "weeks"}, "must be one of"),
        (lambda: [[1]], {}, "not a list"),
        (lambda: {"T": [1], "U": [1, 2]}, {}, "does not hold the columns of a table"),
    ],
)
def test_what_is_wrong_is_named(make, options, message):
    with pytest.raises(InputError, match=message):
        read(make(), **options)


def test_the_command_line_takes_a_workbook_whose_tags_have_their_own_times(run, command, tmp_path):
    table = OWN_TIMES.set_axis(["t1", "T", "t2", "U"], axis=1)
    (tmp_path / "log.xlsx").write_bytes(workbook(table).getvalue())
    names = "log.observations=T", "log.actions=U", "log.time={T:t1,U:t2}", "log.sheet=Data"
    plant = "env=gym", "env.id=kgp_rl/SlowHeater-v0", "agent=random", "env.horizon=5"
    aim = "env.objective=kgp_rl.envs.process:SlowHeater.objective"
    run(*plant, aim, "data=log.xlsx", *names, "episodes=1")
    assert "59 transitions" in command("resume=run", "episodes=2")
