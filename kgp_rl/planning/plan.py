"""The result of a backward pass, and what can be read from it."""

from functools import cached_property

import torch
from torch import Tensor

from kgp_rl.planning.backups import KernelBackup
from kgp_rl.planning.backward import Stage
from kgp_rl.planning.batch import Batch
from kgp_rl.planning.refresh import KernelRefresh, TableRefresh
from kgp_rl.planning.table import TableBackup
from kgp_rl.planning.value_steps import StageInfo, ValueStep, clip


class Plan:
    """The solved `stages`, which are the last ones of a horizon of `decisions`.

    Earlier decisions use the first stage, and so look `len(stages)` decisions ahead.
    """

    def __init__(
        self, stages: list[Stage], value_step: ValueStep, decisions: int, *, refresh: bool
    ) -> None:
        self.stages, self.value_step, self.decisions = stages, value_step, decisions
        self.refresh: KernelRefresh | TableRefresh | None = None
        backup = stages[0].backup
        if refresh and isinstance(backup, KernelBackup):
            self.refresh = KernelRefresh(backup, self._weights)
        elif refresh and isinstance(backup, TableBackup):
            self.refresh = TableRefresh(backup, self._weights)

    def index(self, decision: int) -> int:
        """The stage that serves a decision."""
        return max(decision - self.decisions + len(self.stages), 0)

    def predict(self, states: Tensor, h: int) -> tuple[Tensor, Tensor, Tensor]:
        """The optimistic Q, and the backup's centred mean and its std, each (n, A), as planned."""
        stage = self.stages[h]
        mean, std = stage.backup.predict(stage.backup.query(states), stage.weights)
        return stage.q(states, mean, std), mean, std

    def scores(self, state: Tensor, h: int) -> Tensor:
        """The optimistic Q of each action in one state (1, d), refreshed."""
        if self.refresh is None:
            return self.predict(state, h)[0][0]
        return self.stages[h].q(state, *self.refresh.predict(state, h)).view(-1)

    def value(self, states: Tensor, h: int) -> Tensor:
        """V at any states (n, d), after the value step. It is 0 past the last stage."""
        if h == len(self.stages):
            return states.new_zeros(len(states))
        stage = self.stages[h]
        if getattr(self.value_step, "on_anchors", False):
            return states.new_zeros(len(states)) + stage.nodes.reader(states)(stage.value)
        return self.value_step(self.predict(states, h)[0].amax(1), stage.info)

    def targets(self, data: Batch, h: int) -> Tensor:
        """r + V_h+1(s')."""
        return data.rewards + data.alive * self.value(data.next_states, h + 1)

    def absorb(self, fresh: Batch) -> None:
        """Refresh the surrogates of all stages with decisions made since the pass."""
        if self.refresh is None:
            return
        for i, alive in enumerate(fresh.alive.tolist()):
            targets = fresh.rewards[i] - self._priors
            if alive and len(self.stages) > 1:
                targets[:-1] += self._later_values(fresh.next_states[i : i + 1])
            self.refresh.add(fresh.inputs[i : i + 1], targets)

    def statistics(self) -> dict[str, float]:
        """The numbers that a run logs for each episode. docs/files.md defines them."""
        backups = dict.fromkeys(stage.backup for stage in self.stages)
        numbers = {
            "beta": float(self.stages[0].beta),
            "information_gain": sum(backup.information_gain() for backup in backups),
        }
        norms, residuals = [], []
        for stage in self.stages:
            if stage.function:
                wanted = clip(stage.optimistic_values, stage.info) - stage.info.base
                norms.append(float(stage.function.rkhs_norm))
                residuals.append((stage.function.values - wanted).abs().max().item())
        if norms:
            numbers |= {"value_norm": max(norms), "projection_residual": max(residuals)}
        return numbers

    def _later_values(self, state: Tensor) -> Tensor:
        """V_2 ... V_H at one state, for pooled stages."""
        first = self.stages[0]
        if getattr(self.value_step, "on_anchors", False):
            if first.info.span is None:
                return self._table[1:, 2]
            basis = first.info.span.covariance.matrix(first.nodes.states, state).view(-1)
            return torch.addmv(self._table[1:, 2], self._coefficients, basis)
        floors, ceilings, bases, betas = self._table[1:].T
        mean, std = first.backup.predict(first.backup.query(state), self._weights[1:])
        q = mean[:, 0] + betas[:, None] * std + self._priors[1:, None]
        if first.reward:
            q = q + torch.cat([stage.reward(state) for stage in self.stages[1:] if stage.reward])
        return self.value_step(q.amax(1), StageInfo(floors, ceilings, bases))

    @cached_property
    def _weights(self) -> Tensor:
        return torch.stack([stage.weights for stage in self.stages])

    @cached_property
    def _priors(self) -> Tensor:
        return self._weights.new_tensor([stage.prior for stage in self.stages])

    @cached_property
    def _table(self) -> Tensor:
        rows = [(s.info.floor, s.info.ceiling, s.info.base, s.beta) for s in self.stages]
        return self._weights.new_tensor(rows)

    @cached_property
    def _coefficients(self) -> Tensor:
        return torch.stack([s.function.coefficients for s in self.stages[1:] if s.function])
