"""The two classes that an algorithm implements. Agents, runs and policy files know no others."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor, nn

from kgp_rl.core.arrays import Array
from kgp_rl.core.design import Design
from kgp_rl.core.plan import Plan
from kgp_rl.core.status import Status
from kgp_rl.core.task import Task
from kgp_rl.core.transitions import Transitions
from kgp_rl.errors import InputError
from kgp_rl.utils.options import Unused

NO_MODEL = "It has no model of the plant. Use agent=gp_mpc or agent=auto."


class Insight(NamedTuple):
    """What a learner adds to the plots of an episode."""

    baseline: Array | None = None
    """The action that the baseline proposed at each step."""
    influence: Array | None = None
    """(sensors, states + actions): each input's share in what drives each sensor's change."""
    plan: tuple[int, Plan] | None = None
    """One of the plans, after the number of the row at which it was made."""


class Controller(nn.Module, ABC):
    """What a frozen policy runs. It is rebuilt from `saved`: tensors and plain data."""

    kind: str | None = None
    """The name of a built-in controller in a policy file."""
    repeat: int | None = None
    """For how many raw steps each action is repeated, if that differs from its learner."""
    plan_share: float | None = None
    """As `Policy.plan_share`."""
    gaps = False
    """Whether `act` takes a NaN for a missing reading."""
    status: Status | None = None
    """Of the last decision. With None, the range of the data decides."""
    design: Design | None = None
    """As `Learner.design`."""
    last_plan: Plan | None = None
    """Of the last decision, if it plans."""

    def __init__(self, task: Task, saved: dict[str, Any]) -> None:
        super().__init__()
        self.task = task
        self.saved = saved
        self.own: dict[str, Any] = {}
        """The user's code that it was built with, apart from the task's."""

    def current(self) -> dict[str, Any]:
        """What a file gets: `saved`, with any changes to the module since it was built."""
        return self.saved

    @abstractmethod
    def act(self, state: Array, step: int, rng: np.random.Generator) -> Any:
        """The flat action for a flat observation at raw step `step`."""

    def uncertainty(self, state: Array, step: int) -> float:
        """Near 0 on the data, and about 1 far from them."""
        raise InputError("This policy has no model, so no uncertainty.")

    def forward(self, states: Tensor, step: int) -> Tensor:
        """Q (n, A) at flat observations (n, d)."""
        raise InputError("This policy has no model of Q. Call act.")

    def q_of(self, states: Tensor, actions: Tensor, step: int) -> Tensor:
        """Q (n,) of one flat action (n, m) in each."""
        raise InputError("This policy has no model of Q. Call act.")

    def as_module(self) -> tuple[nn.Module, dict[str, Any]]:
        """For ONNX: a module from float32 states (n, d) to flat actions, and facts about it."""
        raise InputError(f"{type(self).__name__} has no as_module, so it cannot be exported.")

    def write_c(self, view: Any, origin: dict[str, Any], path: Any) -> dict[str, Any]:
        """Write itself as C, and return facts about that."""
        raise InputError(
            "Only a policy that plans can be written as C. Use agent=auto, with a Tracking as its "
            "objective and limits=, or export this one as ONNX."
        )

    def report(self, names: list[str]) -> Any:
        raise InputError(NO_MODEL)

    def retarget(self, task: Task, *, new_objective: bool) -> None:
        """Go on in `task`, with its new objective or else new limits. An error changes nothing."""
        raise InputError(
            "This policy does not plan, so its objective and limits are fixed. Change them on the "
            "agent, and take a new policy. With agent=gp_mpc every policy plans."
        )


class Learner(ABC):
    """An algorithm. The agent checks its input, repeats its actions, and keeps its data."""

    repeat = 1
    """For how many raw steps the agent repeats each action."""
    status: Status | None = None
    """As `Controller.status`."""
    design: Design | None = None
    """What it has chosen for the task. With None, that is only its name, history and `repeat`."""
    last_plan: Plan | None = None
    """As `Controller.last_plan`."""
    unused_options: Sequence[Unused] = ()
    """Those that it was given, and that could have no effect. `make_agent` refuses them."""

    def __init__(self, task: Task) -> None:
        self.task = task

    @abstractmethod
    def update(self, data: Transitions) -> None:
        """Learn. It is called once with no data, and then before each episode if they have grown.

        `data` is always the same object and grows with every step, so `act` may read it too.
        """

    @abstractmethod
    def act(self, state: Array, step: int, rng: np.random.Generator) -> Any:
        """The flat action for a flat observation. Drawing from `rng` keeps a run repeatable."""

    @abstractmethod
    def freeze(self, pessimistic: bool) -> Controller:
        """A controller that does not explore. A pessimistic one should stay near the data."""

    def statistics(self) -> dict[str, float | None]:
        """The numbers that a run logs after each episode, always under the same keys."""
        return {}

    def state_dict(self) -> dict[str, Any] | None:
        """All that has been learned, as tensors and plain data. With None, loading replays."""
        return None

    def load_state_dict(self, state: dict[str, Any], data: Transitions) -> None:
        """Take over the result of `state_dict`, and the data as they were then."""
        raise InputError(f"{type(self).__name__} has a state_dict, so it needs load_state_dict.")

    def inherit(self, other: Any, data: Transitions) -> bool:
        """Go on from `other`, whose task had another objective or other limits, if possible.

        `data` are as this learner sees them. With False, it gets an `update` like any new learner.
        """
        return False

    def maps(self, states: Array) -> tuple[Array, Array, Array] | None:
        """For pictures: the value (n,), the flat action (n, m) and its std (n,) at step 0."""
        return None

    def insight(self, rows: Array) -> Insight | None:
        """For plots of the latest `rows` of the data."""
        return None

    def validation(self) -> Any:
        """For plots and the summary: the held-out errors of any model of the plant."""
        return None

    def explain(self, statistics: dict[str, Any]) -> str | None:
        """A sentence for TensorBoard, from the `statistics` of an episode."""
        return None

    def dynamics_model(self, names: list[str], seconds: float | None) -> Any:
        """`names` are those of the observation's columns and of the actions."""
        raise InputError(NO_MODEL)

    def report(self, names: list[str]) -> Any:
        raise InputError(NO_MODEL)

    def stage_model(self, step: int) -> Any:
        raise InputError("This agent has no GP of Q, so no stage model.")

    def stage(self, step: int) -> Any:
        raise InputError("This agent makes no backward pass, so it has no stages.")
