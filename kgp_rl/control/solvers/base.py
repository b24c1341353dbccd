"""What the controller asks of a solver. A new one is such a class, and a line in `registry`."""

from typing import Any, Protocol

import numpy as np

from kgp_rl.control.problem import Problem, Situation
from kgp_rl.control.state import Course
from kgp_rl.core.arrays import Array


class Solver(Protocol):
    """Chooses the control (the normalised action) at each decision of one `Problem`.

    A solver keeps nothing between decisions. What it wants to remember goes into its *warm start*,
    which the controller hands back at the next decision, also after the model has been refitted.
    """

    local: bool
    """Whether it only refines one plan, without random draws, and counts nothing beyond that plan.

    A local solver gets a decision at every step, a long history, and limits in the place of
    terminations. Any other gets action repeats, end stops, a terminal value and a bonus.
    """

    @property
    def warm_start(self) -> type:
        """The class of its warm starts. Saving one takes a record in `storage.schemas`."""

    def __init__(self, problem: Problem) -> None: ...

    def solve(self, now: Situation, start: Any, rng: np.random.Generator, /) -> tuple[Array, Any]:
        """The control (m,) to apply now, and the warm start for the next decision.

        `start` is None at an episode's first decision and after a failure. The control must be
        within the problem's range and rates, and the plan should keep its limits. Between
        iterations, ask `now.budget.allows_more()`. If no plan can be found, raise a LinAlgError:
        the controller then warns, and repeats the last action.
        """

    def states(self, now: Situation, start: Any, /) -> Array:
        """(decisions, d): the states that the plan just returned by `solve` predicts after now.

        The controller reports it if they break a limit.
        """

    def course(self, now: Situation, start: Any, /) -> Course:
        """That same plan, for the user to read. Later decisions must not change its arrays."""


class DiscreteSolver(Solver, Protocol):
    """A solver that also takes discrete actions, of which a mask may forbid the one it chose."""

    def first_values(self, now: Situation, start: Any, firsts: Array, /) -> Array:
        """After `solve`: the value (n,) of taking each of `firsts` (n, m), then the plan."""
