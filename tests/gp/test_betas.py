import dataclasses
from math import log, sqrt

import gymnasium
import pytest
from support import agent_for

from kgp_rl import InputError
from kgp_rl.gp.betas import BetaContext, Cme, Log, Scaled, Spectral

CONTEXT = BetaContext(
    stage=0,
    horizon=40,
    episode=7,
    planned_episodes=100,
    samples=7,
    information_gain=3.0,
    ridge=0.25,
    radius=2.0,
    anchors=81,
    dimension=2,
    reward_scale=6.0,
)
NOISE_TERM = 2 * sqrt(6 + 2 * log(80_000))


@pytest.mark.parametrize(
    ("schedule", "expected"),
    [
        (Scaled(), 3),
        (Log(), 0.8 * sqrt(log(32_410))),
        (Cme(embedding_norm=3, noise=1), 2 * (3 + NOISE_TERM)),
        (Cme(embedding_norm=3, noise=1, printed=True), 2 * (1.5 + NOISE_TERM)),
        (Spectral("finite", gamma=5, scale=1), 200 * sqrt(log(20_000))),
        (Spectral("exponential", gamma=0.5, scale=1), 40 * sqrt(log(4000)) * log(100) ** 2),
        (Spectral("polynomial", gamma=13, scale=1), 40 * log(4000) * 100**0.2),
    ],
)
def test_by_hand(schedule, expected):
    assert schedule(CONTEXT) == pytest.approx(expected)


def test_the_reward_band_shares_the_union_bound():
    context = dataclasses.replace(CONTEXT, regressions=2, for_rewards=True)
    assert Cme()(context) == pytest.approx(1 + sqrt(6 + 2 * log(160_000)))


@pytest.mark.parametrize(
    ("beta", "options", "message"),
    [
        ({"name": "spectral", "decay": "polynomial", "gamma": 6}, {}, "1/2"),
        ({"name": "spectral", "decay": "polynomial", "gamma": 20, "tau": 0.45}, {}, "1/2"),
        ({"name": "spectral", "decay": "finite", "gamma": 1.5}, {}, "whole"),
        ("spectral", {"planned_episodes": None}, "planned_episodes"),
        ("cme", {}, "fixed radius"),
        (lambda context: float("nan"), {}, "finite"),
    ],
)
def test_refused_before_any_episode(beta, options, message):
    env = gymnasium.make("kgp_rl/GridWorld-v0")
    with pytest.raises(InputError, match=message):
        agent_for(env, beta=beta, warm_start=5, **{"planned_episodes": 10, **options})


def test_the_radius_grows_with_t():
    projection = {"radius": 2.0, "grow_radius": True, "anchors": "grid", "max_anchors": 25}
    agent = agent_for(
        gymnasium.make("kgp_rl/GridWorld-v0"), planned_episodes=500, projection=projection
    )
    assert agent.learner.plan.stages[0].info.radius == pytest.approx(2 * sqrt(log(500)))
