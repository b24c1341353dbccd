"""A learner from another package gets all that the built-in ones do."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from support import Bandit, Constant, events, table

from kgp_rl import InputError, load_agent, load_policy, make_agent
from kgp_rl.runs.loop import play_policy

OWN = ("env=gym", "env.id=support:Plant-v0", "agent=custom", "agent._target_=support.Bandit")
LINE, THREE = spaces.Box(-1, 1, (1,)), spaces.Discrete(3)


def test_runs_resumes_and_is_scored(run, command):
    unbroken = run(*OWN, "+agent.tries=2", "episodes=9", name="unbroken")
    folder = run(*OWN, "+agent.tries=2", "episodes=4")
    command("resume=run", "episodes=9")
    for name in ("episodes.csv", "transitions.csv"):
        assert (folder / name).read_bytes() == (unbroken / name).read_bytes()
    assert [row["steps_seen"] for row in table(folder / "episodes.csv")][:3] == ["0", "8", "16"]
    assert events(folder).Scalars("planning/steps_seen")[-1].value == 64
    scored = command("run", program="kgp-rl-eval")

    with pytest.raises(InputError, match="controller="):
        load_policy(folder / "policy.pt")
    with pytest.raises(InputError, match="agent="):
        load_agent(folder / "agent.pt")
    agent = load_agent(folder / "agent.pt", agent=Bandit)
    policy = load_policy(folder / "policy.pt", controller=Constant)
    assert (agent.learner.tries, policy.act([0.0], 0)) == (2, agent.learner.best)
    env = gymnasium.make("support:Plant-v0", disable_env_checker=True)
    returns = play_policy(policy, env, 20, 0)["return"]
    assert f"mean return: {returns.mean():.5g}," in scored


def test_sweeps_and_is_reported(command):
    command("-m", *OWN, "+agent.tries=1,2", "seed=0,1", "episodes=3", "hydra.sweep.dir=sweep")
    output = command("sweep", program="kgp-rl-report")
    assert "agent.tries=1" in output
    assert "agent.tries=2" in output


@pytest.mark.parametrize(
    ("word", "message"), [("+agent.trys=1", "trys"), ("kernel=rbf", "does not get kernel")]
)
def test_options_that_it_would_not_get_are_refused(command, word, message):
    assert message in command(*OWN, word, status=1)


@pytest.mark.parametrize("action", [[3], [0.5], [np.nan], [0, 1], None])
def test_a_wrong_action_never_reaches_the_plant(action):
    class Wrong(Bandit):
        def act(self, state, step, rng):
            return action

    with pytest.raises(InputError, match="not an action"):
        make_agent(LINE, THREE, 5, agent=Wrong).act([0.0], 0)


def test_only_plain_data_are_saved(tmp_path):
    class Hoarder(Bandit):
        def state_dict(self):
            return {"function": print}

    with pytest.raises(InputError, match=r"\['function'\].*plain data"):
        make_agent(LINE, THREE, 5, agent=Hoarder).save(tmp_path / "agent.pt")
    assert not list(tmp_path.iterdir())
