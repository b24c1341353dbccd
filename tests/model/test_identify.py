"""From a log to a model that its user can check."""

import copy
import io
import pickle

import gymnasium
import numpy as np
import pandas as pd
import pytest
import torch
from scipy.signal import lfilter
from support import agent_for, feed, tensor

from kgp_rl import InputError, identify, load_model
from kgp_rl.errors import DataWarning
from kgp_rl.model import simulation
from kgp_rl.storage.versions import FORMAT_VERSION

NAMES = {"observations": "y", "actions": "u"}


def stairs(rng, rows, hold=(4, 25)):
    return np.repeat(rng.uniform(-1, 1, rows), rng.integers(*hold, rows))[:rows]


def lag(x, pole, dead=0):
    return lfilter([0] * (dead + 1) + [1 - pole], [1, -pole], x)


def logged(response, seed, rows=300, noise=0.02):
    """It starts in motion."""
    rng = np.random.default_rng(seed)
    u = stairs(rng, rows + 50)
    return pd.DataFrame({"y": response(u) + rng.normal(0, noise, len(u)), "u": u})[50:]


def free_run_error(model, log):
    return (model.simulate(log)[0][20:, 0] - log["y"][20:]).pow(2).mean() ** 0.5


def oven(seed, rows=400):
    """Every 5 s. The power acts after 4 steps with a gain of 3, and the weather at once."""
    rng = np.random.default_rng(seed)
    u, weather = stairs(rng, rows), stairs(rng, rows)
    y = 50 + 3 * lag(u, 0.9, 4) - lag(weather, 0.8) + rng.normal(0, 0.03, rows)
    return pd.DataFrame({"t": 5.0 * np.arange(rows), "y": y, "u": u, "weather": weather})


@pytest.fixture(scope="module")
def model():
    return identify(oven(0), **NAMES, disturbances="weather", time="t")


@pytest.mark.parametrize(
    ("response", "noise", "most"),
    [
        (lambda u: 2 * lag(u, 0.95) - lag(u, 0.6), 0.02, 0.025),
        (lambda u: lfilter([0, 0.2], [1, -1.75, 0.97], u), 0.02, 0.03),
        (lambda u: np.round(lag(lag(u, 0.9), 0.8, 2), 1), 0.0, 0.035),
        (lambda u: lag(np.tanh(3 * u), 0.8, 6), 0.01, 0.03),
        (lambda u: lag(u, 0.8, 1).clip(-0.5, 0.5), 0.0, 0.085),
    ],
    ids=[
        "inverse response",
        "lightly damped",
        "quantised",
        "a valve behind a dead time",
        "saturating",
    ],
)
def test_what_is_hidden_needs_no_option(response, noise, most):
    assert (
        free_run_error(
            identify(logged(response, 0, noise=noise), **NAMES), logged(response, 1, noise=noise)
        )
        < most
    )


def test_a_dead_time_beyond_the_usual_history_is_found():
    report = identify(logged(lambda u: lag(u, 0.8, 30), 0, 600), **NAMES).validate()
    assert report.dead_times["u", "y"] == 30 and report.free_run["y"] < 0.025


def test_a_state_that_is_measured_gets_no_history_unless_one_is_set():
    log = logged(lambda u: lag(u + u**3, 0.9), 0, noise=0)
    assert identify(log, **NAMES).history == 0
    assert identify(log, **NAMES, history=2).history == 2


def test_the_report_has_the_plants_gains_and_times(model):
    for report in model.validate(), model.validate(oven(1)):
        assert report.free_run["y"] == pytest.approx(0.03, rel=0.2)
        assert report.linear_free_run["y"] == pytest.approx(0.035, rel=0.3)
        assert report.one_step["y"] == pytest.approx(0.032, rel=0.2)
        assert 0.88 < report.coverage["y"] < 0.995
    assert report.gains == pytest.approx({("u", "y"): 3, ("weather", "y"): -1}, rel=0.04)
    assert report.dead_times == {("u", "y"): 20, ("weather", "y"): 0}
    assert report.settling_times["u", "y"] == pytest.approx(
        5 * (4 + np.log(0.05) / np.log(0.9)), rel=0.15
    )
    assert report.ranges["u"] == (oven(0)["u"].min(), oven(0)["u"].max())
    assert not report.problems and "can support control" in str(report)


def test_held_out_rows_show_a_fit_to_noise():
    rng = np.random.default_rng(0)
    report = identify(
        pd.DataFrame(rng.normal(size=(120, 2)), columns=["y", "u"]), **NAMES
    ).validate()
    assert report.free_run["y"] > 0.85 and not report.gains
    assert "as much as the readings vary" in report.problems[-1]


def test_one_step_test_or_a_closed_loop_cannot_support_control():
    rng, u = np.random.default_rng(0), 10.0 * (np.arange(60) >= 2)
    step = pd.DataFrame({"y": 15 + 2 * lag(u, 0.92, 3) + rng.normal(0, 0.2, 60), "u": u})
    text = str(identify(step, **NAMES).validate())
    assert "cannot support control" in text and "only one step" in text and "Log at least" in text
    y = lfilter([1], [1, -0.7], rng.normal(size=400))
    report = identify(pd.DataFrame({"y": y, "u": -2 * y}), **NAMES).validate()
    assert "closed loop" in report.problems[0]


def test_an_integrator_has_no_gain_and_a_band_that_keeps_growing():
    def tank(seed, rows):
        rng = np.random.default_rng(seed)
        u = stairs(rng, rows)
        return pd.DataFrame({"y": lfilter([0, 1], [1, -1], u + rng.normal(0, 0.05, rows)), "u": u})

    model = identify(tank(0, 600), **NAMES)
    std = model.simulate(tank(1, 400))[1][20:, 0]
    assert std[300] > 3 * std[10]
    assert "keeps rising" in str(model.validate())


def test_a_free_run_reads_no_later_sensor_and_is_the_loop_over_the_torch_model(model, monkeypatch):
    log = oven(1, 60)
    mean, std = model.simulate(log, known=20)
    assert mean.shape == std.shape == (60, 1) and (mean[:20, 0] == log["y"][:20]).all()
    for later in np.nan, -999.0:
        assert (
            model.simulate(log.assign(y=log["y"].where(log.index < 20, later)))[0] == mean
        ).all()
    blank = log.assign(y=log["y"].where(log.index < 20))
    assert np.allclose(model.simulate(blank, sampling=5)[0], mean)
    monkeypatch.setattr(simulation, "CHUNK", 7)
    assert np.allclose(model.simulate(log)[0], mean)

    rows, first = log[["y", "weather", "u"]].to_numpy(copy=True), model.history + 1
    mean = model.simulate(log, known=first)[0]
    for t in range(first - 1, 59):
        x = np.r_[rows[t, :2], rows[t - model.history : t][::-1].ravel(), rows[t, 2]]
        after, spread = (part[0].numpy() for part in model.mean_std(tensor(x[None])))
        assert np.allclose(after[1:], np.r_[rows[t, 1], rows[t], x[2:]][: len(after) - 1])
        assert spread[0] > 1e-4 > spread[1:].max()
        rows[t + 1, 0] = after[0]
    assert np.allclose(rows[:, :1], mean)


def test_a_free_run_starts_again_after_a_gap_and_says_what_it_assumes(model):
    log = oven(1, 120).drop(range(50, 60))
    assert (
        (model.simulate(log)[0][:, 0] == log["y"]).to_numpy()
        == (np.arange(110) % 50 < 20) & (np.arange(110) < 100)
    ).all()
    with pytest.warns(DataWarning, match="at rest"):
        assert abs(model.simulate(oven(1), known=1)[0][:, 0] - oven(1)["y"])[40:].max() < 0.15
    with pytest.raises(InputError, match=r"every 10 s.*sampling=5"):
        model.simulate(oven(1)[::2])
    with pytest.raises(InputError, match="Lower known"):
        model.simulate(oven(1, 20))


def test_the_band_widens_beyond_the_data():
    def response(u):
        return lag(np.tanh(2 * u), 0.8, 1)

    model, log = identify(logged(response, 0), **NAMES), logged(response, 1)
    assert model.simulate(log.assign(u=4 * log["u"]))[1].mean() > 3 * model.simulate(log)[1].mean()


def test_disturbances_that_differ_between_logs_do_not_bend_the_gain():
    def disturbed(seed, offset):
        log = logged(lambda u: lag(0.3 * u, 0.8), seed, 80, noise=0)
        noise = np.random.default_rng(seed).normal(0, 0.005, 80)
        return pd.DataFrame(
            {"y": log["y"] + lfilter([1], [1, -0.8], noise), "u": 0.3 * log["u"] - offset}
        )

    model = identify(
        [disturbed(seed, offset) for seed, offset in enumerate([-0.3, 0.3, 0.0, 0.2])],
        **NAMES,
        history=0,
    )
    assert model.validate().gains["u", "y"] == pytest.approx(1, abs=0.1)
    assert free_run_error(model, disturbed(9, -0.25)) < 0.05


def test_it_is_saved_whole_and_can_be_copied(model, tmp_path):
    model.save(tmp_path / "model.pt")
    assert torch.load(tmp_path / "model.pt", weights_only=True)["format_version"] == FORMAT_VERSION
    for restored in (
        load_model(tmp_path / "model.pt"),
        copy.deepcopy(model),
        pickle.loads(pickle.dumps(model)),
    ):
        assert np.array_equal(restored.simulate(oven(1)), model.simulate(oven(1)))
    assert str(load_model(tmp_path / "model.pt").validate()) == str(model.validate())
    with pytest.raises(InputError, match="not saved with your own physics"):
        load_model(tmp_path / "model.pt", physics=max)


@pytest.mark.parametrize("name", ["kgp_rl/SlowHeater-v0", "Pendulum-v1", "CartPole-v1"])
def test_an_agents_model_is_the_same_kind_and_reads_its_transitions(name, tmp_path):
    env = gymnasium.make(name)
    agent, other = (agent_for(env, 40, agent="gp_mpc") for _ in range(2))
    feed(agent, env, 6)
    feed(other, env, 3, seed=1)
    agent.plan()
    agent.dynamics_model().save(tmp_path / "model.pt")
    model, log = (
        load_model(tmp_path / "model.pt"),
        pd.DataFrame(other.data.rows, columns=other.columns.names),
    )
    assert type(model) is type(agent.dynamics_model()) and model.history == agent.history
    plots = ["free_run.png"]
    if isinstance(env.action_space, gymnasium.spaces.Box):
        plots.append("step_responses.png")
    reports = {"log": model.validate(log, known=model.history + 1), "blocks": model.validate()}
    for folder, report in reports.items():
        assert report.free_run["obs_0"] < 0.25 * agent.data.states[:, 0].std()
        assert "obs_0" in str(report)
        written = report.plot(tmp_path / folder)
        assert written == sorted((tmp_path / folder).iterdir())
        assert [path.name for path in written] == plots


def test_a_long_log_is_thinned_to_what_moves():
    rng = np.random.default_rng(0)
    u = np.r_[np.zeros(9000), stairs(rng, 600), np.zeros(20_000)]
    log = pd.DataFrame({"y": lag(u, 0.9, 2) + rng.normal(0, 0.01, len(u)), "u": u})
    model = identify(log, **NAMES, history=4)
    assert free_run_error(model, logged(lambda u: lag(u, 0.9, 2), 1, noise=0)) < 0.02
    kept = model._experiment.series
    assert len(kept.step_rows(1)) < 1000
    assert np.count_nonzero(kept.values[:, 1]) == 600


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "Name the sensors' columns.*t,y,u"),
        ({"observations": "y"}, "actuators' as actions"),
        (NAMES | {"disturbances": "u"}, "named twice"),
        (NAMES | {"histroy": 3}, "Unknown option histroy"),
        (NAMES | {"history": -1}, "at least 0"),
        (NAMES | {"history": 500}, "Lower it"),
        (NAMES | {"time": "t", "sampling": 100}, "needs 10 steps"),
        (NAMES | {"physics": lambda s, a: s[:, 0]}, "must return a tensor of shape"),
        (NAMES | {"physics": lambda s, a: s[:, 7]}, "physics.* failed"),
        (NAMES | {"physics": lambda s, a: (-s).sqrt()}, "NaN or an infinity at the state"),
    ],
)
def test_what_is_wrong_is_named(options, message):
    with pytest.raises(InputError, match=message):
        identify(io.StringIO(oven(0, 50).to_csv(index=False)), **options)


def test_the_command_reports_plots_and_saves(command, tmp_path):
    for seed, name in enumerate(["oven.csv", "later.csv"]):
        oven(seed, 150).rename(columns={"y": "$T^$ [°C]"}).to_csv(tmp_path / name, index=False)
    names = (
        "--observations",
        "$T^$ [°C]",
        "--actions",
        2,
        "--disturbances",
        "weather",
        "--time",
        "t",
    )
    said = command("oven.csv", *names, "--test", "later.csv", program="kgp-rl-identify")
    folder = tmp_path / "oven-model"
    assert {path.name for path in folder.iterdir()} == {
        "model.pt",
        "report.txt",
        "free_run.png",
        "step_responses.png",
    }
    assert (folder / "report.txt").read_text(
        "utf-8"
    ) == f"{load_model(folder / 'model.pt').validate('later.csv')}\n"
    assert (folder / "report.txt").read_text("utf-8") in said
    assert "another log" in said and "  20 s  " in said
    assert "Name the sensors" in command("oven.csv", program="kgp-rl-identify", status=1)
