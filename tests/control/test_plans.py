"""Reading a plan, changing the limits and the objective in mid-run, prices, and taking over."""

import copy
import ctypes

import gymnasium
import numpy as np
import pytest
from compiled import Compiled
from loops import Both, Furnace, agent_from, furnace_agent
from support import agent_for

from kgp_rl import InputError, Status, Tracking, load_agent, load_policy, train

WANTED = np.where(np.arange(100) < 59, 60.0, 64.0)


@pytest.fixture(params=["agent", "policy"])
def actor(request):
    agent = copy.deepcopy(furnace_agent(upper=66))
    return agent if request.param == "agent" else agent.policy()


class Changing:
    """It calls `change` on its actor before step 60."""

    def __init__(self, actor, change):
        self.actor, self.change = actor, change
        if hasattr(actor, "observe"):
            self.observe = actor.observe

    def act(self, seen, step, applied=None):
        if step == 60:
            self.change(self.actor)
        action = self.actor.act(seen, step, applied=applied)
        self.status = self.actor.status
        return action


def plant_of(actor):
    return (actor.controller if hasattr(actor, "controller") else actor.learner.mpc).model.dynamics


def test_the_last_plan_is_what_the_plant_then_does(actor):
    assert actor.last_plan is None
    plant, plans = Furnace(), []
    plant.run(Changing(actor, lambda one: plans.append(one.last_plan)), 99, wanted=WANTED)
    (plan,) = plans
    assert plan.actions.shape == plan.sensors.shape == plan.stds.shape == (30, 1)
    assert plan.actions[0, 0] == pytest.approx(plant.rows[59][2])
    assert np.ptp(plan.sensors) > 3
    assert np.abs(plan.sensors[:, 0] - plant.true[59:89]).max() < 0.25
    assert 0.04 < plan.stds[0, 0] < 0.1 and plan.stds[-1, 0] >= plan.stds[0, 0]


def test_a_search_has_a_last_plan_and_a_value_learner_has_none():
    env = gymnasium.make("Pendulum-v1")
    agent = agent_for(env, 40, agent="gp_mpc", repeat=1)
    train(agent, env, 2)
    policy, (seen, _) = agent.policy(), env.reset(seed=0)
    action = policy.act(seen, 0)
    plan = policy.last_plan
    assert plan.actions[0] == pytest.approx(action) and len(plan.sensors) == policy.design.depth
    assert plan.sensors[0] == pytest.approx(env.step(action)[0], abs=0.05)
    other = agent_for(env, 10, agent="random")
    other.act(seen, 0)
    assert other.last_plan is None and other.policy().last_plan is None
    for one, advice in (other, "Use agent=auto"), (other.policy(), "does not plan"):
        with pytest.raises(InputError, match=advice):
            one.set_limits({0: (None, 1)})


def test_new_limits_hold_from_the_next_step_and_none_frees_the_plant(actor):
    plant = Furnace()
    plant.run(Changing(actor, lambda one: one.set_limits({0: (None, 62)})), 120, wanted=64.0)
    assert plant.true[55] > 63.8 and 61.5 < plant.true[-1] < 62
    plant.run(Changing(actor, lambda one: one.set_limits(None)), 120, wanted=67.0)
    assert plant.true[55] < 62 and plant.true[-1] == pytest.approx(67, abs=0.2)


@pytest.mark.parametrize(
    "change",
    [
        lambda one: one.set_limits({0: (50, 67)}),
        lambda one: one.set_objective(Tracking([0], [1])),
        lambda one: one.set_objective(lambda s, a, n: -((n[:, 0] - s[:, 1]) ** 2)),
    ],
    ids=["limits", "a Tracking", "a function"],
)
def test_a_change_that_asks_for_the_same_makes_no_bump_and_no_fit(actor, change):
    twin = copy.deepcopy(actor)
    plant, unchanged = Furnace(load=3), Furnace(load=3)

    def checked(one):
        before = plant_of(one)
        change(one)
        assert plant_of(one) is before

    plant.run(Changing(actor, checked), 80, wanted=WANTED)
    unchanged.run(twin, 80, wanted=WANTED)
    assert np.abs(np.subtract(plant.rows, unchanged.rows)[:, 2]).max() < 0.5


def test_a_new_objective_and_new_limits_are_stored(actor, tmp_path):
    actor.set_objective(Tracking([0], targets=[57.0], weights=[1000]))
    actor.set_limits({0: (58, None)})
    actor.save(tmp_path / "saved.pt")
    loaded = (load_agent if hasattr(actor, "observe") else load_policy)(tmp_path / "saved.pt")
    plants = Furnace(), Furnace()
    for plant, one in zip(plants, (actor, loaded), strict=True):
        plant.run(one, 80)
    assert plants[0].rows == plants[1].rows and 58 < np.mean(plants[0].true[-20:]) < 58.5


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda one: one.set_limits({0: (70, 60)}), "at or above its high"),
        (lambda one: one.set_limits({1: (0, 60)}), "is exogenous"),
        (lambda one: one.set_limits([60]), "must be like"),
        (lambda one: one.set_objective(Tracking([5], [1])), "names column 5"),
        (lambda one: one.set_objective(Tracking([0], [1], prices=[1, 2])), "2 prices"),
        (lambda one: one.set_objective(lambda s, a, n: (n[:, 0] - 60).log()), "NaN"),
        (lambda one: one.set_objective("hot"), "must be a function"),
    ],
)
def test_bad_input_leaves_it_as_it_was(actor, change, cause):
    def refused(one):
        with pytest.raises(InputError, match=cause):
            change(one)

    twin, plants = copy.deepcopy(actor), (Furnace(), Furnace())
    plants[0].run(Changing(actor, refused), 70)
    plants[1].run(twin, 70)
    assert plants[0].rows == plants[1].rows


def test_a_policy_cannot_make_a_sensor_a_set_point():
    policy = room_agent().policy()
    with pytest.raises(InputError, match="no rewards to go back to"):
        policy.set_objective(None)
    with pytest.raises(InputError, match="Column 1 is a sensor"):
        policy.set_objective(Tracking([0], [1]))


def test_the_host_of_the_c_changes_limits_and_weights_and_a_bad_change_is_undone(tmp_path):
    policy = furnace_agent(upper=66).policy()
    compiled = Compiled(policy, tmp_path / "loop.c")
    assert 'settings.limits[0]  the upper limit of "c0"' in compiled.facts["usage"]
    settings = (ctypes.c_double * 4).from_buffer(compiled.memory)  # a limit, a spare, a weight...

    def lower_limit(_):
        settings[0] = 62
        policy.set_limits({0: (None, 62)})

    plant = Furnace()
    plant.run(Changing(Both(compiled, policy), lower_limit), 59, wanted=64.0)
    assert list(settings) == [66, 0, 1, 0]
    plant.run(Changing(Both(compiled, policy), lower_limit), 120, wanted=64.0)
    assert 61.5 < plant.true[-1] < 62

    def largest_move(weight):
        def change(_):
            settings[2] = weight

        plant.run(Changing(compiled, change), 70, wanted=np.r_[[60.0] * 3, WANTED[:-3]])
        return np.abs(np.diff(np.array(plant.rows)[60:, 2])).max()

    assert largest_move(0.1) < 0.6 * largest_move(1.0)
    assert largest_move(np.nan) == largest_move(-1.0) == largest_move(1.0) and settings[2] == 1


def room(act, steps):
    """It is heated and cooled. A heat of 30 holds it at 22. Its walls are read too."""
    rng, air, wall, power, rows = np.random.default_rng(0), 20.0, 20.0, np.full(2, 50.0), []
    for step in range(steps):
        seen = rng.normal([air, wall], 0.02)
        power = act(seen, step, applied=power)
        rows.append([*seen, *power])
        air += 0.2 * (16 + 0.2 * (power[0] - power[1]) - air)
        wall += 0.1 * (air - wall)
    return np.array(rows)


def room_agent(**tracking):
    steps = np.random.default_rng(1).uniform(0, 100, (40, 2)).repeat(8, 0)
    log = room(lambda _, step, applied: steps[step], len(steps))
    objective = Tracking([0], targets=[22.0], **tracking)
    return agent_from(log, [0, 0], [100, 100], objective=objective, move_penalty=1e-4)


@pytest.mark.parametrize("norm", ["square", "absolute"])
def test_with_prices_a_room_is_not_heated_against_its_cooling(norm, tmp_path):
    assert room(room_agent(norm=norm).policy().act, 60)[-1, 3] > 20
    policy = room_agent(norm=norm, prices=[0.02, 0.02]).policy()
    rows = room(Both(Compiled(policy, tmp_path / "loop.c"), policy).act, 80)
    air, _, heat, cooling = rows[-20:].mean(0)
    # A degree takes a heat of 5, so a square's best is 0.05 under the target.
    assert air == pytest.approx(21.95 if norm == "square" else 22, abs=0.02)
    assert heat == pytest.approx(30, abs=1) and cooling < 0.5


def test_prices_are_part_of_the_reward():
    pay = Tracking([0], targets=[1.0], prices=[2.0, -1.0])
    assert pay(np.zeros((1, 1)), np.array([[3.0, 1.0]]), np.array([[3.0]])) == -(4 + 6 - 1)


def test_a_new_policy_takes_over_at_any_step_without_a_bump():
    agent = furnace_agent()
    policy = agent.policy()
    for step in 1234, 1235:
        (power,) = policy.act([62.0, 62.0], step, applied=[54.0])
        assert power == pytest.approx(54, abs=0.5) and policy.status == Status.FINE
    with pytest.raises(InputError, match="out of order"):
        policy.act([62.0, 62.0], 1300)
    with pytest.raises(InputError, match="whole number"):
        agent.policy().act([62.0, 62.0], -1)
