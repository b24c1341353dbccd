"""The values beyond a plan, on numbers that can be checked by hand."""

from types import SimpleNamespace

import numpy as np
import pytest

from kgp_rl.control.terminal.base import SURVIVAL, TAIL, Terminal
from kgp_rl.model.angles import find_angles

DEPTH = 10
ENDS = np.array([[1.0, 2.0], [3.0, -1.0]])


def terminal(discount=1.0, function=None, terminations=None):
    model = SimpleNamespace(
        depth=DEPTH,
        repeat=2,
        encoding=find_angles(ENDS),
        terminations=terminations,
        scales=SimpleNamespace(usual_reward=3.0, spread=np.array([1.0, 5.0])),
    )
    return Terminal(model, discount, function)


def bowl(states, steps_left):
    return steps_left - np.square(states).sum(1)


@pytest.mark.parametrize("discount", [1.0, 0.9])
@pytest.mark.parametrize("left", [4, DEPTH + 3, 1000])
def test_a_constant_reward_is_worth_its_discounted_sum_over_the_decisions_counted(discount, left):
    value = terminal(discount, terminations=True).at(left)
    discounts = discount ** np.arange(left)
    assert len(value.weights) == min(left, DEPTH)
    assert value.weights.sum() == pytest.approx(discounts[: DEPTH + TAIL].sum())
    surviving = discounts[DEPTH + TAIL :][:SURVIVAL].sum()
    assert value.values(ENDS) == pytest.approx([2 * 3.0 * surviving] * 2)
    assert not terminal(discount).at(left).values(ENDS).any()


def test_a_value_function_is_discounted_and_differentiated_but_does_not_rank_settled_plans():
    value = terminal(0.9, bowl).at(DEPTH + 6)
    factor = 0.9**DEPTH
    assert value.weights == pytest.approx(0.9 ** np.arange(DEPTH))
    assert value.values(ENDS) / factor == pytest.approx([11 - 5, 11 - 10])
    assert value.values(ENDS, np.array([False, True])) / factor == pytest.approx([6, 6])
    assert np.allclose(value.cost(ENDS)[0] / factor, [[2, 0, 2], [0, 2, 4], [2, 4, 0]])


def test_nothing_follows_a_plan_that_reaches_the_episodes_end():
    assert not terminal(function=bowl, terminations=True).at(DEPTH).values(ENDS).any()
