"""The record of which controller a task gets, and why."""

import dataclasses
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Design:
    """What an agent or a policy has chosen for its task. `print` shows each choice and its reason.

    Attributes:
        learner: the algorithm that acts, such as "kovi_proj" or "gp_mpc".
        solver: "sqp" or "ilqr", or None for a learner that does not plan through a model.
        history: the past steps that the state includes.
        repeat: the steps for which each action is repeated.
        depth: the decisions in a plan, or None without a solver.
        terminal_value: what follows a plan. It is "learned" by KOVI-Proj on the model,
            "extrapolated" from the plan's last rewards, or None.
        sparse: whether the rewards have no slope for a plan to follow.
        goal_hill: whether a reward that pays only within a goal may be planned as a smooth hill.
        fallback: "baseline" or "logged controller", if one acts where the model is in doubt.
        limits_bind: whether the plant may reach one of its limits.
        guarded: whether actions are held back until the model has passed its validation.
        end_stops: whether the fit looks for end stops.
        extrapolates: whether plans may lead far beyond the range of the data.
        history_in_episodes: whether the history is chosen again within episodes too.
        reasons: a sentence for each of these fields.
    """

    learner: str
    solver: str | None = None
    history: int = 0
    repeat: int = 1
    depth: int | None = None
    terminal_value: str | None = None
    sparse: bool = False
    goal_hill: bool = False
    fallback: str | None = None
    limits_bind: bool = False
    guarded: bool = False
    end_stops: bool = False
    extrapolates: bool = False
    history_in_episodes: bool = False
    reasons: dict[str, str] = field(default_factory=dict)

    @classmethod
    def model_free(cls, learner: str, history: int, repeat: int) -> "Design":
        """Of a learner that does not plan through a model of the plant."""
        reasons = dict.fromkeys(CHOICES, NO_PLANS)
        reasons["learner"] = BY_NAME
        reasons["history"] = "It follows from agent.history and agent.move_penalty."
        reasons["repeat"] = "It is agent.repeat or, if that is unset, follows from the horizon."
        return cls(learner, history=history, repeat=repeat, reasons=reasons)

    def changes_since(self, earlier: "Design") -> list[str]:
        """A line for each choice that differs. A new reason for the learner counts as a change."""
        changed = {name for name in CHOICES if getattr(self, name) != getattr(earlier, name)}
        if self.reasons["learner"] != earlier.reasons.get("learner"):
            changed.add("learner")
        return [self._line(name) for name in CHOICES if name in changed]

    def __str__(self) -> str:
        shown = CHOICES if self.solver else MAIN_CHOICES
        return "\n".join(self._line(name) for name in shown)

    def _line(self, name: str) -> str:
        return f"{name} = {getattr(self, name)}: {self.reasons[name]}"


CHOICES = tuple(own.name for own in dataclasses.fields(Design) if own.name != "reasons")
MAIN_CHOICES = ("learner", "solver", "history", "repeat", "depth", "terminal_value")
"""The others apply only to a learner that has a solver."""
BY_NAME = "It is the one that the option agent names, or the default."
NO_PLANS = "This learner does not plan through a model of the plant."
