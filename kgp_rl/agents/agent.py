"""The agent: act, observe and plan."""

import logging
from typing import Any

import numpy as np

from kgp_rl.agents.choosing import chosen
from kgp_rl.agents.clock import StepClock, check_step, check_within
from kgp_rl.agents.config import MODEL_BASED
from kgp_rl.agents.policy import Policy, isolated
from kgp_rl.agents.reuse import LastObservation
from kgp_rl.agents.trainer import ChooseHistory, Make, Trainer
from kgp_rl.core.arrays import Array, Mask
from kgp_rl.core.design import Design
from kgp_rl.core.learner import Learner
from kgp_rl.core.masks import allows, flat_mask
from kgp_rl.core.plan import Plan
from kgp_rl.core.status import Status
from kgp_rl.core.task import DECLARATIONS, Task
from kgp_rl.core.transitions import STEP, TERMINATED, TRUNCATED, Columns, Transitions
from kgp_rl.data.declarations import redeclared, step_inputs, with_objective
from kgp_rl.data.log import Log
from kgp_rl.data.ranges import by_range
from kgp_rl.data.view import View
from kgp_rl.errors import InputError, NotFiniteError
from kgp_rl.logs.config import LogConfig
from kgp_rl.logs.loading import load_log
from kgp_rl.storage import files
from kgp_rl.storage.atomic import PathLike
from kgp_rl.storage.schemas import pack
from kgp_rl.utils.modes import in_default_modes
from kgp_rl.utils.options import build

log = logging.getLogger("kgp_rl")


class Agent:
    """Make one with `make_agent`. Call `act` and `observe` once per raw step, in order.

    It checks the input and keeps the order of the steps. Its `Trainer` has the data and the
    learner.
    """

    def __init__(self, view: View, make: Make, choose_history: ChooseHistory = None) -> None:
        self._trainer = Trainer(view, make, choose_history)
        self.recipe = self._trainer.recipe
        """The arguments that make the agent again."""
        self.horizon: Any = None if self.task.endless else self.task.horizon
        self._clock = StepClock()
        self._next_observed = 0
        self._last = LastObservation()
        self._past: list[float] | None = None
        """The history part of the next state."""
        self._asked: list[float] | None = None
        """The observation of the last `act`."""
        self._logged_design = Design(learner="")
        self._start_episode()

    @property
    def task(self) -> Task:
        return self._trainer.experience.view.raw

    @property
    def learner(self) -> Learner:
        return self._trainer.learner

    @property
    def data(self) -> Transitions:
        return self._trainer.experience.data

    @property
    def columns(self) -> Columns:
        return self._trainer.experience.data.columns

    @property
    def view(self) -> View:
        return self._trainer.experience.view

    @property
    def learned(self) -> Transitions:
        """The transitions as the learner sees them."""
        return self._trainer.experience.learned

    @property
    def history(self) -> int:
        """The past observations and actions that the learner's state includes."""
        return self.view.history

    @property
    def episodes(self) -> int:
        return self.data.episodes

    @property
    def repeat(self) -> int:
        """For how many raw steps each action is repeated."""
        return self._trainer.learner.repeat

    @property
    def design(self) -> Design:
        """Which learner acts now, and with which solver, history and timing. `print` says why."""
        return self._trainer.learner.design or self._model_free_design(self.repeat)

    @property
    def status(self) -> Status:
        """What may have been wrong at its last action, or `Status.FINE`."""
        if self._asked is None:
            return Status.FINE
        own = self._trainer.learner.status
        return by_range(self._trainer.learned_ranges(), self._asked) if own is None else own

    @property
    def last_plan(self) -> Plan | None:
        """The plan behind its last action, or None if none acted, as after a hand-back."""
        return self._trainer.learner.last_plan

    def report(self) -> Any:
        """How its latest actions compare with those applied, and how well it has predicted."""
        return self._trainer.learner.report(self._trainer.experience.names)

    def act(
        self,
        observation: Any,
        step: int,
        mask: Any = None,
        *,
        forecast: Any = None,
        applied: Any = None,
    ) -> Any:
        """The action for `observation` at raw step `step`, which counts from 0.

        A `mask` has a flag for each discrete action, which is set if that action is allowed.
        `forecast` has a row of the exogenous columns for each coming step. `applied` is what the
        actuators really did in the last step or, at step 0, where they stand. For auto and
        gp_mpc, a NaN in `observation` is a missing reading.
        """
        task = self.task
        if self._clock.skips_to(step):
            self._next_observed = step
        try:
            state = task.observations.encode(observation, "observation")
            given = step_inputs(task, forecast, applied)
        except NotFiniteError as error:
            raise self._clock.refusal(error, step) from None
        allowed = None if mask is None else flat_mask(task.actions, mask)
        action = self._act(state, step, allowed, **given)
        self._last.note(observation, step, state, mask)
        return task.actions.decode(action)

    def observe(
        self,
        observation: Any,
        action: Any,
        reward: float,
        next_observation: Any,
        *,
        step: int,
        terminated: bool = False,
        truncated: bool = False,
        next_mask: Any = None,
    ) -> None:
        """Record one raw step. `action` is what was done, which need not be what was proposed.

        The mask of `next_observation` comes from the next `act`, unless it is given here.
        """
        if self._clock.skips_to(step):
            self._next_observed = step
        check_step(step, self._next_observed, self.task.horizon, "observe")
        if next_mask is not None:
            flat_mask(self.task.actions, next_mask, may_be_empty=True)
            self.use_masks()
        outcome = reward, next_observation, terminated, truncated, self._last.mask(step), next_mask
        try:
            row = self.columns.row(self.episodes, step, observation, action, *outcome)
        except NotFiniteError as error:
            raise self._clock.refusal(error, step) from None
        if before := self._last.recall(observation, next_observation, step):
            row[self.columns.state] = before
        self._keep(row)
        self._last.note(next_observation, step + 1, row[self.columns.next_state], next_mask)
        if self._clock.step != step + 1 or not self._next_observed:
            # The caller has acted without asking, or the episode is over.
            self._clock = StepClock(None, self._next_observed)
        self._trainer.experience.warn()

    def plan(self) -> None:
        """Let the learner take in new data. `act` does so at step 0 if you have not."""
        self._review()
        self._trainer.update()
        self._trainer.experience.warn()

    def set_objective(self, objective: Any) -> None:
        """Aim at a new objective, with all the data so far. None goes back to their rewards.

        It can be called between any two steps. A model of the plant stays as it is, unless a new
        set-point is in a column that was not exogenous.
        """
        task = with_objective(self.task, objective)
        self._retarget(redeclared(task) if self._has_model else task)
        self.recipe["objective"] = files.stored_function(objective)

    def set_limits(self, limits: Any) -> None:
        """Keep these `limits`, as `make_agent` takes them, in the place of all earlier ones.

        It can be called between any two steps, and the model of the plant stays as it is.
        """
        if not self._has_model:
            raise InputError("Only a model of the plant can use limits. Use agent=auto.")
        self._retarget(redeclared(self.task, limits=limits))

    def observe_log(self, source: Any, **names: Any) -> str:
        """Record the transitions of a file, a file object or a DataFrame, and say what was read.

        It has the columns of `transitions.csv`, unless you name your own: `observations`,
        `actions` and `time`, with `sampling` in seconds to resample it. A dict or an .npz may
        instead have the arrays "observations", "actions", "rewards", "next_observations",
        "terminated" and "truncated". docs/logs.md has the rest.
        """
        config = build(LogConfig, names, "log.")
        return self.take_log(load_log(source, config, self.task, self.columns))

    def use_masks(self) -> None:
        self._trainer.use_masks()

    def take_log(self, read: Log) -> str:
        if read.rows.shape[1] > self.columns.width:
            self.use_masks()
        self._trainer.experience.add_log(read)
        self._next_observed = 0
        self._clock = StepClock()
        self._catch_up()
        log.info("%s", read.summary)
        self._trainer.experience.warn()
        return read.summary

    @in_default_modes
    def dynamics_model(self) -> Any:
        """An independent GPyTorch model from (observation, action) to the next observation."""
        self._review(history=self.data.only_logged)
        experience = self._trainer.experience
        return self.learner.dynamics_model(experience.names, experience.seconds)

    @in_default_modes
    def stage_model(self, step: int) -> Any:
        """An independent `StageGP` of Q at raw step `step`, without the bonus.

        Its input is the flattened observation, in the environment's units, and then the action.
        """
        check_within(step, self.task.horizon)
        return self.learner.stage_model(step)

    @in_default_modes
    def stage(self, step: int) -> Any:
        """The stage of a value learner's latest plan that serves raw step `step`.

        It has `q(states, actions)`, `value(states)`, `beta`, `radius`, `norm` and `model`. A plan
        is made before an episode, so call `plan` first to take in the last one too.
        """
        check_within(step, self.task.horizon)
        return self.learner.stage(step)

    @in_default_modes
    def policy(self, *, pessimistic: bool = False) -> Policy:
        """A frozen policy, which has learned from all data and does not explore.

        A `pessimistic` one stays where the data are, which suits logs of another controller. It has
        its own copy of any baseline, so it can run beside this agent.
        """
        self._review(history=self.data.only_logged)
        self._trainer.experience.warn()
        controller = self.learner.freeze(pessimistic)
        repeat = controller.repeat or self.repeat
        design = controller.design or self._model_free_design(repeat)
        origin = self._trainer.origin() | {"design": pack(design)}
        return isolated(Policy(controller, repeat, self.view, origin))

    def save(self, path: PathLike) -> None:
        """Write the agent to `path`, at any moment of an episode. `load_agent` reads it."""
        files.write(path, "agent", self._state())

    def restore(self, state: dict[str, Any]) -> None:
        """Bring a new agent to a saved state."""
        self._trainer.load_state_dict(state)
        self._past = state["history"][2]
        self._next_observed, step = state["steps"]
        self._clock = StepClock(state["held"], step)
        self._rng.bit_generator.state = state["generator"]

    def __reduce_ex__(self, protocol: Any) -> Any:
        """A built-in learner holds closures, so a pickle or a copy is made from its state."""
        if not type(self.learner).__module__.startswith("kgp_rl."):
            return super().__reduce_ex__(protocol)
        trainer = self._trainer
        parts = type(self), self.view, trainer.make, trainer.choose_history
        return _rebuilt, (*parts, self._state())

    def observe_row(self, row: list[float] | Array) -> None:
        """`observe`, for a row that has been checked."""
        self._keep(row)
        self._trainer.experience.warn()

    def observe_own(self, rows: Array) -> None:
        """Rows that the agent itself has played, so that they are not taken for a log."""
        self._trainer.experience.has_acted = True
        for row in rows:
            self.observe_row(row)

    def replay(self, rows: Array) -> None:
        """Go through a stored episode again. It acts too, since a learner may learn as it acts."""
        for row in rows:
            mask = row[self.columns.mask] > 0
            self._act(row[self.columns.state], int(row[STEP]), mask if mask.any() else None)
            self.observe_row(row)

    @property
    def _has_model(self) -> bool:
        return self.recipe["agent"] in tuple(MODEL_BASED)

    def _retarget(self, task: Task) -> None:
        has_inherited = self._trainer.retarget(task)
        for key in DECLARATIONS:
            self.recipe.pop(key, None)
            if getattr(task, key):
                self.recipe[key] = getattr(task, key)
        if not has_inherited:
            self.plan()

    def _state(self) -> dict[str, Any]:
        state = self._trainer.state_dict()
        return state | {
            "history": [*state["history"], self._past],
            "steps": [self._next_observed, self._clock.step],
            "held": self._clock.action,
            "generator": self._rng.bit_generator.state,
        }

    def _keep(self, row: list[float] | Array) -> None:
        step = int(row[STEP])
        begun = self._trainer.experience.data.episodes
        episode = begun if step == 0 else begun - 1
        self._add([episode, *row[1:]])
        is_last = row[TERMINATED] or row[TRUNCATED] or step + 1 == self.horizon
        self._next_observed = 0 if is_last else step + 1

    def _add(self, row: list[float]) -> None:
        experience = self._trainer.experience
        experience.add_step(row)
        if experience.outdated or experience.view.history:
            self._catch_up()

    def _catch_up(self) -> None:
        self._trainer.catch_up()
        self._past = self.view.past(self.data)

    def _review(self, history: bool = True) -> None:
        before = self.history
        self._trainer.review(history=history)
        if self.history != before:
            self._past = self.view.past(self.data)

    @in_default_modes
    def _act(self, observation: Any, step: int, mask: Mask | None, **given: Array) -> list[float]:
        if mask is not None:
            self._note_mask(mask, step)
        task = self._trainer.experience.view.raw
        clock = self._clock
        self._asked = observation
        is_repeated = clock.repeats_at(step, task.horizon, self._trainer.learner.repeat)
        if given or task.observations.gaps:
            self._reconcile_applied(step, given)
        if is_repeated and allows(task.actions, mask, clock.action):
            action = clock.record(clock.action, step)
        else:
            action = clock.record(self._decide(observation, step, mask, given), step)
        view = self._trainer.experience.view  # the decision may have changed the history
        if view.history:
            self._past = view.following(observation, self._past, action)
        if task.observations.gaps:
            self._note_stuck_sensor(step)
        return action

    def _note_mask(self, mask: Mask, step: int) -> None:
        self.use_masks()
        if 0 < step == self._next_observed:
            self._trainer.experience.note_mask(mask)

    def _reconcile_applied(self, step: int, given: dict[str, Array]) -> None:
        """The record and the learner must agree on the last action, whichever call has told it.

        Otherwise the learner would take an override of its action for a disturbance.
        """
        if not (0 < step == self._next_observed and self.data.rows[-1, STEP] == step - 1):
            return
        if "applied" in given:
            self._trainer.experience.note_applied(given["applied"])
        else:
            given["applied"] = self.data.actions[-1].copy()

    def _note_stuck_sensor(self, step: int) -> None:
        """The row that follows is then not learned from."""
        status = self._trainer.learner.status
        if status and Status.SENSOR_STUCK in status and step == self._next_observed:
            self._trainer.experience.screen.stuck.append(self.data.size)

    def _decide(
        self, observation: Any, step: int, mask: Mask | None, given: dict[str, Array]
    ) -> list[float]:
        trainer = self._trainer
        self._learn_if_due(step)
        if step == 0:
            self._past = None
            if trainer.experience.learned.episode != self.episodes:
                self._start_episode()
        trainer.experience.has_acted = True
        view = trainer.experience.view
        if "applied" in given and view.history:
            self._past = view.corrected(observation, self._past, given["applied"])
        state = view.state(observation, self._past)
        action = chosen(trainer.learner, view.raw.actions, mask, state, step, self._rng, **given)
        self._log_design()
        return action

    def _learn_if_due(self, step: int) -> None:
        trainer = self._trainer
        if step == 0 or (self.horizon is None and trainer.endless_update_is_due()):
            self.plan()
        elif trainer.reviews_within_episodes():
            self._review()
            if not trainer.planned_on:  # the review has replaced the learner
                trainer.update()

    def _model_free_design(self, repeat: int) -> Design:
        name = self.recipe["agent"]
        if not isinstance(name, str):
            name = type(self._trainer.learner).__name__
        return Design.model_free(name, self.history, repeat)

    def _log_design(self) -> None:
        design = self._trainer.learner.design
        if design is None or design is self._logged_design:
            return
        if changes := design.changes_since(self._logged_design):
            log.info("After %d steps, the design has\n  %s", self.data.size, "\n  ".join(changes))
        self._logged_design = design

    def _start_episode(self) -> None:
        self._trainer.experience.learned.episode = self.episodes
        self._rng = np.random.default_rng([self.task.seed, 1, self.episodes])


def _rebuilt(
    kind: type[Agent], view: View, make: Make, choose_history: ChooseHistory, state: dict[str, Any]
) -> Agent:
    agent = kind(view, make, choose_history)
    agent.recipe |= state["recipe"]
    agent.restore(files.plain(state, "agent"))
    return agent
