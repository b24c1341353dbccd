"""The frozen policy."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from kgp_rl.agents.choosing import chosen
from kgp_rl.agents.clock import StepClock, check_within
from kgp_rl.agents.controllers import restored_parts
from kgp_rl.agents.export import export
from kgp_rl.core.design import Design
from kgp_rl.core.learner import Controller
from kgp_rl.core.masks import allows, flat_mask
from kgp_rl.core.plan import Plan
from kgp_rl.core.spaces import Layout
from kgp_rl.core.status import Status
from kgp_rl.core.task import DECLARATIONS, Task
from kgp_rl.data.declarations import redeclared, step_inputs, with_objective
from kgp_rl.data.ranges import by_range
from kgp_rl.data.view import View
from kgp_rl.errors import InputError, NotFiniteError
from kgp_rl.storage import files
from kgp_rl.storage.atomic import PathLike
from kgp_rl.storage.migrations.policies import upgrade_state_dict
from kgp_rl.storage.schemas import unpack
from kgp_rl.storage.spaces import describe
from kgp_rl.utils.modes import Float64Module, in_default_modes
from kgp_rl.utils.rows import as_pairs, as_rows


@dataclasses.dataclass
class _Recent:
    """What changes at each step. Setting a module's own attributes is slow."""

    observation: list[float] | None = None
    past: list[float] | None = None


class Policy(Float64Module):
    """A controller with its spaces and its action repeat. Call `act` once per raw step."""

    def __init__(
        self, controller: Controller, repeat: int, view: View, origin: dict[str, Any]
    ) -> None:
        """`origin` has its "design", and its data's "ranges", "names" and "seconds" of a step."""
        super().__init__()
        self._origin = origin
        self.observations = Layout(view.raw.observations.space, "observation", gaps=controller.gaps)
        self.controller = controller
        self.repeat = repeat
        self.view = view
        self.task = view.raw
        self.horizon: Any = None if self.task.endless else self.task.horizon
        self._clock = StepClock()
        self._rng = np.random.default_rng(self.task.seed)
        self._recent = _Recent()
        self.eval()

    @in_default_modes
    def act(
        self,
        observation: Any,
        step: int,
        mask: Any = None,
        *,
        forecast: Any = None,
        applied: Any = None,
    ) -> Any:
        """The action at raw step `step`. Step 0 starts an episode, and the rest come in order.

        A new policy may take over at any step. The other arguments are those of `Agent.act`.
        """
        if self._clock.action is None:
            self._clock.start_at(step, self.task.horizon)
        self._clock.skips_to(step)
        try:
            seen = self.observations.encode(observation, "observation")
            given = step_inputs(self.task, forecast, applied)
        except NotFiniteError as error:
            raise self._clock.refusal(error, step) from None
        actions = self.task.actions
        past = self._recent.past if step else None
        self._recent.observation = seen
        allowed = None if mask is None else flat_mask(actions, mask)
        if "applied" in given and self.view.history:
            past = self.view.corrected(seen, past, given["applied"])
        action = self._clock.action
        repeated = self._clock.repeats_at(step, self.task.horizon, self.repeat)
        if not (repeated and allows(actions, allowed, action)):
            state = self.view.state(seen, past)
            action = chosen(self.controller, actions, allowed, state, step, self._rng, **given)
        self._clock.record(action, step)
        if self.view.history:
            self._recent.past = self.view.following(seen, past, action)
        return actions.decode(action)

    @property
    def design(self) -> Design:
        """Which learner made it, and with which solver, history and timing. `print` says why."""
        return unpack(self._origin["design"])

    @property
    def status(self) -> Status:
        """The warnings about its last action, as flags, or `Status.FINE` if there are none."""
        own = self.controller.status
        if own is not None:
            return own
        seen = self._recent.observation
        ranges = self._origin["ranges"]
        status = by_range(ranges, seen) if ranges and seen else Status.FINE
        # A controller without a model is given only limits that seemed far out of reach.
        if seen and self.task.limited and (self.task.margins(np.array([seen])) < 0).any():
            status |= Status.LIMIT_NOT_KEPT
        return status

    @property
    def last_plan(self) -> Plan | None:
        """The plan behind its last action, or None if none acted, as after a hand-back."""
        return self.controller.last_plan

    @in_default_modes
    def set_objective(self, objective: Any) -> None:
        """Plan for this `Tracking` or function from the next step on, with the same model."""
        if objective is None:
            raise InputError("A policy has no rewards to go back to. Give it an objective.")
        task = redeclared(with_objective(self.task, objective))
        if new := set(task.exogenous) - set(self.task.exogenous):
            raise InputError(
                f"Column {min(new)} is a sensor of this policy, so it cannot be a set-point. Call "
                "set_objective on the agent, and take a new policy."
            )
        self._retarget(task, new_objective=True)

    @in_default_modes
    def set_limits(self, limits: Any) -> None:
        """From the next step on, keep these `limits` in the place of all earlier ones."""
        self._retarget(redeclared(self.task, limits=limits), new_objective=False)

    def _retarget(self, task: Task, *, new_objective: bool) -> None:
        view = View(task, self.view.history, self.view.move_penalty)
        self.controller.retarget(view.task, new_objective=new_objective)
        self.view = view
        self.task = task

    def report(self) -> Any:
        """How its latest actions compare with those applied, and how well it has predicted."""
        return self.controller.report(self._origin["names"])

    @property
    def plan_share(self) -> float | None:
        """How much of the way it goes from a baseline or a logged controller to its own plan.

        It is from 0 to 1, or None if there is no such controller. Single steps may still hand back.
        """
        return self.controller.plan_share

    def uncertainty(self, observation: Any, step: int = 0) -> float:
        """The posterior std at the chosen action: near 0 on the data, and about 1 far from them."""
        check_within(step, self.task.horizon)
        seen = self.observations.encode(observation, "observation")
        return self.controller.uncertainty(
            self.view.state(seen, self._recent.past if step else None), step
        )

    def forward(self, states: Tensor, step: int = 0) -> Tensor:
        """Q (n, A) of the grid's actions, at flattened observations (n, d) with any history."""
        check_within(step, self.task.horizon)
        size = self.view.task.observations.size
        return self.controller(as_rows(states, "states", size, flat=False), step)

    def q(self, states: Tensor, actions: Tensor, step: int = 0) -> Tensor:
        """Q (n,) of each state's own action. Over a box that may be any, and it has gradients."""
        check_within(step, self.task.horizon)
        task = self.view.task
        pairs = as_pairs(states, actions, task.observations.size, task.actions.size)
        return self.controller.q_of(*pairs, step)

    def train(self, mode: bool = True) -> "Policy":
        """It is frozen, so it stays in eval mode inside a module that trains."""
        return super().train(False)

    def save(self, path: PathLike) -> None:
        """Write the policy to `path`. `load_policy` reads it."""
        files.write(path, "policy", self._content())

    @in_default_modes
    def export(self, path: PathLike) -> dict[str, Any]:
        """Write `NAME.c` and `NAME.h`, or else an ONNX file. The result's "usage" explains it."""
        if Path(path).suffix.lower() == ".c":
            return self.controller.write_c(self.view, self._origin, Path(path))
        return export(isolated(self).controller, self.view, self.repeat, self._origin, path)

    def get_extra_state(self) -> Tensor:
        """The policy's file, since a `state_dict` has no place for its numbers and its shape."""
        return torch.frombuffer(files.encoded("policy", self._content()), dtype=torch.uint8).clone()

    @in_default_modes
    def set_extra_state(self, state: Tensor | None) -> None:
        """Become that policy. The other entries of the `state_dict` are loaded after this."""
        if state is None:
            return
        saved = files.decoded(state.numpy(force=True).tobytes(), "The state_dict", "policy")
        same_observations = saved["observation_space"] == describe(self.task.observations.space)
        same_actions = saved["action_space"] == describe(self.task.actions.space)
        if not (same_observations and same_actions):
            raise InputError("The state_dict is of a policy with other spaces.")
        device = next(self.buffers(), state).device
        parts = restored_parts(saved, self.task, type(self.controller), **self.controller.own)
        parts.controller.to(device)
        self.__init__(*parts)  # type: ignore[misc]

    def _load_from_state_dict(self, state: Any, prefix: str, *rest: Any) -> None:
        upgrade_state_dict(state, prefix)
        super()._load_from_state_dict(state, prefix, *rest)

    def _content(self) -> dict[str, Any]:
        task = self.task
        cls = type(self.controller)
        # A user's subclass of a built-in controller must not inherit its `kind`.
        kind = vars(cls).get("kind") or f"{cls.__module__}:{cls.__qualname__}"
        return {
            "observation_space": describe(task.observations.space),
            "action_space": describe(task.actions.space),
            "horizon": self.horizon,
            "history": self.view.history,
            "move_penalty": self.view.move_penalty,
            "seed": task.seed,
            "discount": task.discount,
            "tracking": files.stored_function(task.tracking),
            "declarations": {key: getattr(task, key) for key in DECLARATIONS},
            "repeat": self.repeat,
            "origin": self._origin,
            "controller": kind,
            "saved": self.controller.current(),
        }


def with_own_baseline(task: Task) -> Task:
    """A baseline may have a memory, such as a PI's integral, which two loops must not share."""
    baseline: Any = task.baseline
    return dataclasses.replace(task, baseline=baseline.copy()) if baseline else task


def isolated(policy: Policy) -> Policy:
    """The same policy with its own copy of the baseline."""
    if not policy.task.baseline:
        return policy
    task = with_own_baseline(policy.task)
    controller = policy.controller
    return Policy(*restored_parts(policy._content(), task, type(controller), **controller.own))
