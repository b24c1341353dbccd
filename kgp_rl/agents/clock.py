"""The order of steps within an episode, and the action repeat."""

import numbers
from dataclasses import dataclass
from typing import Any

from kgp_rl.errors import InputError, NotFiniteError


def check_step(step: int, expected: int, horizon: int, call: str) -> None:
    """Step 0 starts an episode at any time. Any other step must be the expected one."""
    check_within(step, horizon)
    if step not in (0, expected):
        options = f"step {expected}, or 0" if 0 < expected < horizon else "step 0"
        raise InputError(f"{call} got step {step} out of order. It expects {options}.")


def check_within(step: int, horizon: int) -> None:
    whole = type(step) is int or isinstance(step, numbers.Integral)  # the first test is faster
    if not (whole and 0 <= step < horizon):
        raise InputError(f"step must be a whole number from 0 to {horizon - 1}, not {step!r}.")


@dataclass
class StepClock:
    """Where an episode stands: the step that `act` expects, and the action that is repeated."""

    action: Any = None
    """The last action, flattened."""
    step: int = 0
    refused: int | None = None
    """A step whose input was not finite, and which the caller may skip."""

    def refusal(self, error: NotFiniteError, step: int) -> NotFiniteError:
        """Note that `step` is refused, and return `error` with advice on how to go on."""
        if step == 0:
            return NotFiniteError(f"{error} Start the episode anew, when step 0 is whole.")
        is_current = step in (self.step, self.step - 1)  # in `act`, or in the `observe` after it
        self.refused = step if is_current else None
        return NotFiniteError(
            f"{error} To skip this step in your own loop, catch this error, keep the last action "
            "and go on with the next step."
        )

    def start_at(self, step: int, horizon: int) -> None:
        check_within(step, horizon)
        self.step = int(step)

    def skips_to(self, step: int) -> bool:
        """Whether `step` follows one that was refused. It is then the expected one."""
        if self.refused is None or step != self.refused + 1:
            return False
        self.step = max(self.step, step)
        self.refused = None
        return True

    def repeats_at(self, step: int, horizon: int, repeat: int) -> bool:
        """Check `step`, and tell whether it repeats the last action or needs a decision."""
        as_expected = type(step) is int and step == self.step and step < horizon
        if not as_expected:
            check_step(step, self.step, horizon, "act")
        return step % repeat != 0 and self.action is not None

    def record(self, action: list[float], step: int) -> list[float]:
        """Note that `action` is taken at `step`, and return it."""
        self.action = action
        self.step = int(step) + 1
        self.refused = None
        return action
