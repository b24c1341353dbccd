"""One process's work on a run: read what is on the disk, play the rest, and write it down."""

import dataclasses
import logging
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from typing import Any

import numpy as np
import torch
from threadpoolctl import threadpool_limits
from tqdm import tqdm
from tqdm.contrib.logging import logging_redirect_tqdm

from kgp_rl.agents.agent import Agent
from kgp_rl.core.arrays import Array
from kgp_rl.core.transitions import TERMINATED
from kgp_rl.data.gaps import complete
from kgp_rl.errors import InputError
from kgp_rl.evaluation import audit
from kgp_rl.evaluation.regret import Scorer
from kgp_rl.runs import plots
from kgp_rl.runs.assemble import Instantiate, assemble_agent, make_env, new_agent
from kgp_rl.runs.board import Board
from kgp_rl.runs.checkpoint import Checkpoints, readable_checkpoint
from kgp_rl.runs.folder import RunFolder, StoredRun, mean_return, write_json
from kgp_rl.runs.history import is_complete, read_history
from kgp_rl.runs.logged import log_of
from kgp_rl.runs.loop import Stopwatch, evaluate, play
from kgp_rl.runs.pictures import Pictures
from kgp_rl.runs.rows import RowWriter
from kgp_rl.runs.seeding import Stream, seed_globals
from kgp_rl.runs.unused import Typed
from kgp_rl.storage.atomic import replacing

log = logging.getLogger("kgp_rl")

SCORES = ("episode", "steps", "return", "regret", "cumulative_regret")
"""The first columns of `episodes.csv`."""
PICTURE_EPISODES = (5, 25, 125, 625)
"""Pictures are drawn after these numbers of episodes, and after the last. Drawing is slow."""


@contextmanager
def fixed_threads(count: int) -> Iterator[None]:
    """Sums depend on how threads split them, so every launcher must use the same number."""
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        with threadpool_limits(count):
            yield
    finally:
        torch.set_num_threads(before)


class Runner:
    """Building one checks everything and changes no file of the run. `run` does the work."""

    def __init__(
        self, run: StoredRun, folder: RunFolder, instantiate: Instantiate, typed: Typed
    ) -> None:
        self._started = time.perf_counter()
        self._clock = Stopwatch()
        self._run = run
        self._config = run.config
        self._folder = folder
        self._env, horizon = make_env(run.config.env, run.config.seed)
        try:
            self._prepare(horizon, instantiate, typed)
        except BaseException:
            self._env.close()
            raise

    def _prepare(self, horizon: int, instantiate: Instantiate, typed: Typed) -> None:
        config = self._config
        folder = self._folder
        with self._clock:
            agent = self._assemble(horizon, instantiate, typed)
            agent.plan()
            if config.data:
                agent.take_log(log_of(agent, folder, self._run))
        self._agent = agent
        self._history = read_history(folder, agent.columns, horizon)
        if self._history.masked:
            agent.use_masks()
        done = self._history.finished
        if config.episodes < done:
            raise InputError(
                f"This run already has {done} episodes. Ask for episodes={done} or more."
            )
        reference_return = config.env.reference_return
        self._scorer = Scorer(self._env, agent.horizon, reference_return, agent.task.discount)
        self._checkpoints = Checkpoints(agent, folder)
        with self._clock:
            self._restored = self._checkpoints.restore(self._history)
            """The number of episodes that the agent has from its checkpoint."""
        self._audit = audit.Audit(agent, self._scorer.oracle) if config.diagnostics else None
        self._scores = list(self._history.scores)
        self._statistics = list(agent.learner.statistics())
        self._header = self._episode_columns()
        self._broken: list[dict[str, int]] = []
        self._validation: Any = None
        self._pictures = Pictures(agent, self._scorer.oracle)

    def _assemble(self, horizon: int, instantiate: Instantiate, typed: Typed) -> Agent:
        """A run that has begun keeps its options, and the weights of its kernels."""
        config = self._config
        if self._folder.transitions.exists():
            has_own_kernel = "_target_" in config.kernel | config.value_kernel
            recipe = readable_checkpoint(self._folder).get("recipe") if has_own_kernel else None
            return assemble_agent(config, self._env, horizon, instantiate, recipe)
        agent, left_out = new_agent(config, self._env, horizon, instantiate, typed)
        self._run.left_out |= left_out
        if left_out:
            log.info("Left out, as they would have no effect here: %s", ", ".join(left_out))
        return agent

    def _episode_columns(self) -> list[str]:
        reserved = {*SCORES, *audit.COLUMNS, "eval_return", "margin"}
        if taken := reserved.intersection(self._statistics):
            raise InputError(f"A run has its own column {min(taken)}. Rename that statistic.")
        names = [*SCORES, *self._statistics]
        if self._audit:
            names += audit.COLUMNS
        if self._config.eval_every:
            names.append("eval_return")
        if self._agent.task.limited:
            names.append("margin")
        return names

    def run(self) -> dict[str, Any]:
        """Play the episodes that are missing, and return the summary."""
        try:
            with ExitStack() as stack:
                stack.callback(self._env.close)
                self._open(stack)
                self._write_summary("running")
                self._loop()
                self._finish()
        except BaseException as error:
            with suppress(OSError):
                stopped = not isinstance(error, Exception)
                self._write_summary("interrupted" if stopped else "failed", error)
            raise
        return self._write_summary("finished")

    def _open(self, stack: ExitStack) -> None:
        config = self._config
        folder = self._folder
        folder.write_config(self._run)
        for left_by_a_kill in folder.path.glob("*.partial"):
            left_by_a_kill.unlink()
        if config.data and not folder.data.exists():
            with open(config.data, "rb") as source, replacing(folder.data) as copy:
                shutil.copyfileobj(source, copy)
        names = self._agent.columns.names
        self._transitions = stack.enter_context(closing(RowWriter(folder.transitions, names)))
        self._episodes = stack.enter_context(closing(RowWriter(folder.episodes, self._header)))
        self._board = stack.enter_context(Board(folder.path, self._restored))
        self._board.hparams(dataclasses.asdict(config))

    def _loop(self) -> None:
        episodes = range(self._config.episodes)
        hidden = not (self._config.progress and episodes)
        with logging_redirect_tqdm([log]), tqdm(episodes, unit="episode", disable=hidden) as bar:
            for episode in bar:
                scores = self._report(episode, self._episode(episode))
                if episode >= self._restored:
                    self._checkpoints.write_if_due(self._clock.seconds)
                key = "return" if scores["regret"] is None else "cumulative_regret"
                bar.set_postfix_str(f"{key.replace('_', ' ')} {scores[key]:.4g}", refresh=False)

    def _finish(self) -> None:
        only_a_log = self._config.episodes == 0
        policy = self._agent.policy(pessimistic=only_a_log)
        if self._config.pictures and only_a_log:
            self._plot(0)
        self._agent.save(self._folder.agent)
        policy.save(self._folder.policy)
        self._validation = self._agent.learner.validation()

    def _episode(self, episode: int) -> Array:
        """The rows of an episode, replayed from the disk as far as they are there."""
        seed_globals(self._config.seed, Stream.EPISODE, episode)
        abandoned: list[Array] = []
        latest = np.zeros((0, 0))
        if episode < len(self._history.attempts):
            *abandoned, latest = self._history.attempts[episode]
        self._broken += [{"episode": episode, "steps": len(rows)} for rows in abandoned]
        if episode < self._restored:
            return latest
        with self._clock:
            self._agent.plan()
            for rows in abandoned:
                self._agent.observe_own(rows)
            if len(latest) and is_complete(latest):
                self._agent.replay(latest)
                return latest
        rows = play(
            self._agent, self._env, episode, self._clock, self._store_after(episode, latest)
        )
        self._transitions.sync()
        return rows

    def _store_after(self, episode: int, stored: Array) -> Callable[[list[float]], None]:
        """Stores an episode's rows, of which the first may be on the disk from a broken attempt.

        While the environment repeats them there is nothing to write. Once it departs from them,
        the broken attempt is kept as data of its own, and this one is written from its start.
        """
        pending = list(stored)

        def store(row: list[float]) -> None:
            if not pending:
                self._write_transition(row)
            elif self._is_same_step(pending[0], row):
                del pending[0]
            else:
                repeated = len(stored) - len(pending)
                for again in (*stored[:repeated].tolist(), row):
                    self._write_transition(again)
                self._abandon(episode, stored, repeated)
                pending.clear()

        return store

    def _abandon(self, episode: int, stored: Array, repeated: int) -> None:
        """The new attempt has repeated that many rows of the `stored` one, and now departs."""
        log.warning(
            "The environment did not repeat episode %d. Its %d earlier transitions are "
            "kept as data, and the episode is played anew.",
            episode,
            len(stored),
        )
        self._broken.append({"episode": episode, "steps": len(stored)})
        with self._clock:
            # The rows that the agent has observed become the start of the stored attempt.
            self._agent.observe_own(stored[repeated:])
            self._agent.observe_own(stored[:repeated])

    def _is_same_step(self, one: Any, other: Any) -> bool:
        """Whether two rows are equal apart from their masks, which one of them may lack."""
        masks_start = self._agent.columns.mask.start
        same_start = np.array_equal(one[:masks_start], other[:masks_start], equal_nan=True)
        return same_start and np.array_equal(one[TERMINATED:], other[TERMINATED:])

    def _write_transition(self, row: list[float]) -> None:
        columns = self._agent.columns
        if len(self._transitions.header) < columns.width:
            self._transitions.widen(columns.names, columns.mask.start)
        if len(row) < columns.width:
            row = columns.widened(np.array([row]))[0].tolist()
        cells = zip(row, columns.integral, strict=True)
        self._transitions.write([int(x) if is_integer else x for x, is_integer in cells])

    def _report(self, episode: int, rows: Array) -> dict[str, Any]:
        """Write an episode's scores, unless they are on the disk, and show it in TensorBoard."""
        if incomplete := int((~complete(rows)).sum()):
            message = "In episode %d, %d steps lack a reading, so they are not learned from."
            log.warning(message, episode, incomplete)
        # Stored episodes are scored too, since the summary's optimal value is over all starts.
        regret = self._scorer.regret(rows, self._agent.columns)
        if episode == len(self._scores):
            scores = self._measure(episode, rows, regret)
            self._episodes.write([scores.get(key) for key in self._episodes.header])
            self._scores.append(scores)
        self._explain(episode)
        self._board.episode(self._scores[episode], self._statistics)
        due = episode + 1 in (*PICTURE_EPISODES, self._config.episodes)
        if self._config.pictures and due and episode >= self._restored:
            for name, png in self._pictures.draw().items():
                self._board.image(episode, f"pictures/{name}", png)
            self._plot(episode)
        return self._scores[episode]

    def _measure(self, episode: int, rows: Array, regret: float | None) -> dict[str, Any]:
        """The episode's row of `episodes.csv`."""
        agent = self._agent
        config = self._config
        before = self._scores[-1] if self._scores else {}
        cumulative = None if regret is None else before.get("cumulative_regret", 0.0) + regret
        values = (episode, len(rows), agent.columns.earned(rows), regret, cumulative)
        scores = dict(zip(SCORES, values, strict=True))
        scores |= agent.learner.statistics()
        if self._audit:
            scores |= self._audit.measure(rows, before.get("cumulative_bonus_bound", 0.0))
        if agent.task.limited:
            reached = rows[:, agent.columns.next_state]
            measured = reached[complete(reached)]
            scores["margin"] = float(agent.task.margins(measured).min()) if len(measured) else None
        if config.eval_every and (episode + 1) % config.eval_every == 0:
            scores["eval_return"] = evaluate(agent, self._env, config.eval_episodes)
        return scores

    def _explain(self, episode: int) -> None:
        """Show the learner's sentence on an episode, if it differs from that on the one before."""
        explain = self._agent.learner.explain
        sentence = explain(self._scores[episode])
        if sentence and (episode == 0 or sentence != explain(self._scores[episode - 1])):
            self._board.text(episode, "learner", sentence)

    def _plot(self, episode: int) -> None:
        self._folder.plots.mkdir(exist_ok=True)
        for name, png in plots.draw(self._agent, self._config.log).items():
            self._board.image(episode, f"plots/{name}", png)
            with replacing(self._folder.plots / f"{name}.png") as file:
                file.write(png)

    def _write_summary(self, status: str, error: BaseException | None = None) -> dict[str, Any]:
        scores = self._scores
        earlier = self._history.summary
        elapsed = time.perf_counter() - self._started
        summary = {
            "status": status,
            "episodes": len(scores),
            "env_steps": sum(int(row["steps"]) for row in scores),
            "optimal_value": self._scorer.optimal_value,
            "cumulative_regret": scores[-1]["cumulative_regret"] if scores else None,
            "mean_return": mean_return(scores),
            "regret_kind": self._scorer.kind,
            "agent_seconds": earlier.get("agent_seconds", 0.0) + self._clock.seconds,
            "total_seconds": earlier.get("total_seconds", 0.0) + elapsed,
            "model": self._validation.figures() if self._validation else None,
            "broken_episodes": self._broken,
            "error": None if error is None else f"{type(error).__name__}: {error}",
        }
        write_json(self._folder.summary, summary)
        return summary
