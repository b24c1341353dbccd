"""The belief about a running plant, and the derivatives that refining rests on."""

from dataclasses import replace

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from support import Lag, agent_for, feed

from kgp_rl import make_agent
from kgp_rl.model import refinement
from kgp_rl.model.disturbance_filter import DisturbanceFilter
from kgp_rl.model.free_runs import run, runs_from
from kgp_rl.model.normaliser import ActionNormaliser
from kgp_rl.model.posterior import FeatureTable
from kgp_rl.model.rollout import roll_out
from kgp_rl.model.series import Series


def plant_of(env, horizon, **options):
    agent = agent_for(env, horizon, agent="gp_mpc", repeat=1, **options)
    feed(agent, env, 4, hold=3)
    agent.plan()
    return agent, agent.learner.model.dynamics


def updated(estimator, belief, action, measured):
    predicted = estimator.predicted(belief, action)
    std = estimator.step_std(belief, action)
    return estimator.update(belief, action, measured, predicted=predicted, std=std)


def estimates(extra):
    """The disturbance estimates, if `extra` adds to each change of the lag."""
    env = Lag(0.2, process=0.01)
    estimator = DisturbanceFilter(plant_of(env, 50, history=0)[1])
    belief, found = estimator.start(env.reset(seed=1)[0]), []
    for step, added in enumerate(extra):
        action = np.sin([step / 5]) / 2
        belief = updated(estimator, belief, action, env.step(action + added / 0.2)[0])
        found.append(belief.disturbance[0])
    return np.array(found)


def test_a_new_disturbance_is_learned_and_noise_or_an_outlier_is_not():
    assert np.abs(estimates(np.zeros(200))).mean() < 0.002
    assert np.abs(estimates(0.5 * (np.arange(60) == 30))).max() < 0.01
    found = estimates(0.08 * (np.arange(120) >= 30))
    assert np.abs(found[50:] - 0.08).max() < 0.012


def test_the_belief_starts_at_rest_and_carries_the_agents_history():
    agent, plant = plant_of(gymnasium.make("kgp_rl/SlowHeater-v0"), 60, history=5)
    estimator = DisturbanceFilter(plant)
    states = agent.learned.states
    actions = agent.learned.actions
    belief = estimator.start(states[0])
    holding = (states[0, 0] - 20) / 0.8
    assert belief.observation[2::2] == pytest.approx(np.full(5, holding), abs=3)
    for step in range(5):
        belief = updated(estimator, belief, actions[step] / 50 - 1, states[step + 1, :1])
    assert np.allclose(belief.observation, states[5]) and abs(belief.disturbance) < 0.01
    x = np.append(states[5], actions[5] / 50 - 1)[None]
    assert np.allclose((states[5] + plant.step(x)[0])[1:], states[6, 1:])
    moved = (plant.step(x + 1e-4 * np.eye(12)) - plant.step(x)) / 1e-4
    assert np.allclose(plant.step_with_slopes(x)[1][0], moved.T, atol=1e-3)


def test_a_missing_reading_is_predicted_and_its_error_is_shared_out_when_it_returns():
    _, plant = plant_of(Lag(0.2, process=0.01), 50, history=2)
    estimator = DisturbanceFilter(plant)
    action = np.array([0.5])
    belief = estimator.at_rest(np.array([0.5]), action)
    for steps in 1, 2:
        expected = estimator.expected(belief, estimator.predicted(belief, action))
        before = belief
        belief = updated(estimator, belief, action, np.array([np.nan]))
        assert belief.observation[0] == expected[0] and belief.gaps == [steps]
        assert belief.disturbance == before.disturbance and belief.variance > before.variance
    expected = estimator.expected(belief, estimator.predicted(belief, action))
    returned = updated(estimator, belief, action, expected + 0.03)
    assert returned.gaps is None and returned.innovation == pytest.approx([0.01])
    corrections = returned.observation[[1, 3]] - belief.observation[[0, 1]]
    assert corrections == pytest.approx([0.02, 0.01])


def test_an_inverse_response_keeps_its_history():
    def objective(states, actions, after):
        return -((after[:, 0] - 1) ** 2) - 0.01 * (actions[:, 0] - 1) ** 2

    line, found = spaces.Box(-3, 3, (1,), np.float64), []
    agent = make_agent(
        spaces.Box(-np.inf, np.inf, (1,)), line, 50, 4, agent="auto", objective=objective
    )
    for _ in range(5):
        hidden, y, cost = np.zeros(2), np.zeros(1), 0.0
        for step in range(50):
            u = agent.act(y, step)
            hidden = [0.9, 0.5] * hidden + np.array([0.1, 0.5]) * u
            agent.observe(y, u, 0.0, y := hidden @ [[2], [-1]], step=step)
            cost += (y[0] - 1) ** 2
        found.append(agent.history)
    assert min(found[2:]) > 0 and cost < 14


def test_the_sensitivities_of_a_free_run_are_its_differences():
    agent, plant = plant_of(gymnasium.make("kgp_rl/Reactor-v0"), 30, history=2)
    steps = plant.window.steps(Series.of(agent.data, 2), ActionNormaliser(agent.task.actions))
    table = FeatureTable(plant.regression.hyper, steps.x, steps.y, 30, steps.clock)
    solutions, rng = table.solve(np.ones(len(steps), bool)), np.random.default_rng(0)
    moves = [1e-7 * rng.normal(size=len(own.weights)) for own in solutions]

    def runs(sign):
        moved = [
            own._replace(weights=own.weights + sign * move)
            for own, move in zip(solutions, moves, strict=True)
        ]
        one = replace(plant, regression=table.regression(moved))
        return one, runs_from(one, steps, np.array([3, 40]), 12, 0 * steps.y)

    change = (runs(1)[1].predicted - runs(-1)[1].predicted) / 2
    assert np.allclose(
        refinement._sensitivities(*runs(0)) @ np.concatenate(moves), change, 1e-3, 1e-11
    )


def test_the_planner_and_the_torch_model_read_the_calibrated_std():
    class Spiky(Lag):
        def step(self, action):
            return super().step(
                action + 0.15 * self.np_random.choice([-1, 1]) * (self.np_random.random() < 0.12)
            )

    agent, plant = plant_of(Spiky(0.2, process=0.004), 100, history=0, baseline=lambda s, t: [0.0])
    (output,), x = plant.regression.outputs, np.zeros((1, 2))
    assert output.widening > 1.2
    assert plant.regression.noise_stds == pytest.approx(
        output.widening * output.scale * output.noise**0.5
    )
    std = agent.dynamics_model().mean_std(x, noise=True)[1].item()
    assert std == pytest.approx(np.hypot(plant.std(x), plant.regression.noise_stds).item())


@pytest.mark.parametrize(("name", "history"), [("kgp_rl/SlowHeater-v0", 5), ("Pendulum-v1", 1)])
def test_a_free_run_is_the_general_rollout(name, history):
    agent, plant = plant_of(gymnasium.make(name), 40, history=history)
    window = plant.window
    controls = ActionNormaliser(agent.task.actions).encode(agent.learned.actions[10:20])
    x = np.hstack([agent.learned.states[10:20], controls])
    start = window.state_encoding.state(x[0, : window.width])
    states = roll_out(plant, start, lambda t, _: controls[t], 10).states[1:]
    general = window.state_encoding.observation(states)[:, : window.sensors]
    assert np.allclose(run(plant, x[:, None].copy(), np.zeros(1))[:, 0], general, atol=1e-5)
