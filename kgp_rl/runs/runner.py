"""One process's work on a run: read what is on the disk, play the rest, and write it down."""

import dataclasses
import itertools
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
from kgp_rl.data.gaps import whole
from kgp_rl.errors import InputError
from kgp_rl.evaluation import audit
from kgp_rl.evaluation.regret import Scorer
from kgp_rl.runs import pictures, plots
from kgp_rl.runs.assemble import Instantiate, assemble_agent, make_env
from kgp_rl.runs.board import Board
from kgp_rl.runs.checkpoint import Checkpoints, log
from kgp_rl.runs.folder import RunFolder, StoredRun, write_json
from kgp_rl.runs.history import is_complete, read_history
from kgp_rl.runs.logged import log_of
from kgp_rl.runs.loop import Stopwatch, evaluate, play, score
from kgp_rl.runs.rows import RowWriter
from kgp_rl.storage.atomic import replacing

SCORES = ("episode", "steps", "return", "regret", "cumulative_regret")
OPTIONAL = ("eval_return", "margin")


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

    def __init__(self, run: StoredRun, folder: RunFolder, instantiate: Instantiate) -> None:
        self._started = time.perf_counter()
        self._clock = Stopwatch()
        self._run = run
        self._config = run.config
        self._folder = folder
        self._env, horizon = make_env(run.config.env)
        try:
            self._prepare(horizon, instantiate)
        except BaseException:
            self._env.close()
            raise

    def _prepare(self, horizon: int, instantiate: Instantiate) -> None:
        config = self._config
        folder = self._folder
        with self._clock:
            self._agent: Agent = assemble_agent(config, self._env, horizon, instantiate)
            if config.data:
                self._agent.take_log(log_of(self._agent, folder, self._run))
        self._history = read_history(folder, self._agent.columns, horizon)
        if self._history.masked:
            self._agent.use_masks()
        if config.episodes < self._history.finished:
            done = self._history.finished
            raise InputError(
                f"This run already has {done} episodes. Ask for episodes={done} or more."
            )
        self._scorer = Scorer(
            self._env, self._agent.horizon, config.env.reference_return, self._agent.task.discount
        )
        self._checkpoints = Checkpoints(self._agent, folder)
        with self._clock:
            self._restored = self._checkpoints.restore(self._history)
        self._audit = audit.Audit(self._agent, self._scorer.oracle) if config.diagnostics else None
        self._scores: list[dict[str, Any]] = list(self._history.scores)
        self._statistics = list(self._agent.learner.statistics())
        if taken := set(self._statistics) & {*SCORES, *OPTIONAL, *audit.COLUMNS}:
            raise InputError(f"A run has its own column {min(taken)}. Rename that statistic.")
        self._header = [*SCORES, *self._statistics, *(audit.COLUMNS if self._audit else ())]
        self._header += itertools.compress(OPTIONAL, (config.eval_every, self._agent.task.limited))
        self._broken: list[dict[str, int]] = []
        self._validation: Any = None
        self._kept_plots: dict[str, Any] = {}
        self._extremes = np.zeros((0, self._agent.columns.observations.size))

    def run(self) -> dict[str, Any]:
        """Play the episodes that are missing, and return the summary."""
        try:
            with ExitStack() as stack:
                stack.callback(self._env.close)
                self._folder.write_config(self._run)
                self._open(stack)
                self._write_summary("running")
                self._loop()
                policy = self._agent.policy(pessimistic=not self._config.episodes)
                if self._config.pictures and not self._config.episodes:
                    self._plot(0)
                self._agent.save(self._folder.agent)
                policy.save(self._folder.policy)
                self._validation = self._agent.learner.validation()
        except BaseException as error:
            with suppress(OSError):
                stopped = not isinstance(error, Exception)
                self._write_summary("interrupted" if stopped else "failed", error)
            raise
        return self._write_summary("finished")

    def _open(self, stack: ExitStack) -> None:
        config = self._config
        folder = self._folder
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
        shown = self._config.progress and episodes
        with logging_redirect_tqdm([log]), tqdm(episodes, unit="episode", disable=not shown) as bar:
            for episode in bar:
                row = self._log(episode, self._episode(episode))
                if episode >= self._restored:
                    self._checkpoints.write_if_due(self._clock.seconds)
                key = "return" if row["regret"] is None else "cumulative_regret"
                bar.set_postfix_str(f"{key.replace('_', ' ')} {row[key]:.4g}", refresh=False)

    def _episode(self, episode: int) -> Array:
        """The rows of an episode, replayed from the disk as far as they are there."""
        attempts = self._history.attempts[episode : episode + 1]
        *abandoned, latest = attempts[0] if attempts else [np.zeros((0, 0))]
        if episode < self._restored:
            self._broken += [{"episode": episode, "steps": len(rows)} for rows in abandoned]
            return latest
        with self._clock:
            self._agent.plan()
        for rows in abandoned:
            self._keep_broken(episode, rows)
        if len(latest) and is_complete(latest):
            with self._clock:
                self._agent.replay(latest)
            return latest
        store = self._store_after(episode, latest)
        rows = play(self._agent, self._env, episode, self._clock, store)
        self._transitions.sync()
        return rows

    def _store_after(self, episode: int, stored: Array) -> Callable[[list[float]], None]:
        """Stores an episode's rows, of which the first may be on the disk from a broken attempt.

        While the environment repeats them there is nothing to write. Once it departs from them,
        the broken attempt is kept as data of its own, and this one is written from its start.
        """
        pending = list(stored)

        def store(row: list[float]) -> None:
            if pending and self._is_same(pending[0], row):
                del pending[0]
            elif pending:
                repeated = stored[: len(stored) - len(pending)]
                for again in (*repeated.tolist(), row):
                    self._write_transition(again)
                pending.clear()
                log.warning(
                    "The environment did not repeat episode %d. Its %d earlier transitions are "
                    "kept as data, and the episode is played anew.",
                    episode,
                    len(stored),
                )
                self._keep_broken(episode, stored, already_observed=len(repeated))
                self._observe(repeated)
            else:
                self._write_transition(row)

        return store

    def _is_same(self, one: Any, other: Any) -> bool:
        """Apart from their masks."""
        one, other = ([*x[: self._agent.columns.mask.start], *x[-2:]] for x in (one, other))
        return np.array_equal(one, other, equal_nan=True)

    def _write_transition(self, row: list[float]) -> None:
        columns = self._agent.columns
        if len(self._transitions.header) < columns.width:
            self._transitions.widen(columns.names, columns.mask.start)
        if len(row) < columns.width:
            row = columns.widened(np.array([row]))[0].tolist()
        pairs = zip(row, columns.whole, strict=True)
        self._transitions.write([int(x) if counts else x for x, counts in pairs])

    def _keep_broken(self, episode: int, rows: Array, already_observed: int = 0) -> None:
        self._broken.append({"episode": episode, "steps": len(rows)})
        self._observe(rows[already_observed:])

    def _observe(self, rows: Array) -> None:
        with self._clock:
            self._agent.observe_own(rows)

    def _log(self, episode: int, rows: Array) -> dict[str, Any]:
        agent = self._agent
        if lost := int((~whole(rows)).sum()):
            log.warning(
                "In episode %d, %d steps lack a reading, so they are not learned from.",
                episode,
                lost,
            )
        total, regret = score(self._scorer, agent.columns, rows)
        if episode == len(self._scores):
            before = self._scores[-1] if self._scores else {}
            cumulative = None if regret is None else before.get("cumulative_regret", 0.0) + regret
            values = dict(zip(SCORES, (episode, len(rows), total, regret, cumulative), strict=True))
            values |= agent.learner.statistics()
            if self._audit:
                values |= self._audit.measure(rows, before.get("cumulative_bonus_bound", 0.0))
            if agent.task.limited:
                read = (after := rows[:, agent.columns.next_state])[whole(after)]
                values["margin"] = float(agent.task.margins(read).min()) if len(read) else None
            if (every := self._config.eval_every) and (episode + 1) % every == 0:
                values["eval_return"] = evaluate(agent, self._env, self._config.eval_episodes)
            self._episodes.write([values.get(key) for key in self._episodes.header])
            self._scores.append(values)
        said = agent.learner.explain(self._scores[episode])
        if said and not (episode and said == agent.learner.explain(self._scores[episode - 1])):
            self._board.text(episode, "learner", said)
        self._board.episode(self._scores[episode], self._statistics)

        states = np.concatenate([self._extremes, rows[:, agent.columns.state]])
        self._extremes = np.stack([np.fmin.reduce(states), np.fmax.reduce(states)])
        due = episode >= self._restored and episode + 1 in (5, 25, 125, 625, self._config.episodes)
        if self._config.pictures and due:
            drawn = pictures.draw(agent, self._scorer.oracle, self._extremes, self._kept_plots)
            for name, png in drawn.items():
                self._board.image(episode, f"pictures/{name}", png)
            self._plot(episode)
        return self._scores[episode]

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
            "regret_kind": self._scorer.kind,
            "agent_seconds": earlier.get("agent_seconds", 0.0) + self._clock.seconds,
            "total_seconds": earlier.get("total_seconds", 0.0) + elapsed,
            "model": self._validation and self._validation.figures(),
            "broken_episodes": self._broken,
            "error": error and f"{type(error).__name__}: {error}",
        }
        write_json(self._folder.summary, summary)
        return summary
