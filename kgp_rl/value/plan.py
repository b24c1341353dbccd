"""The result of a backward pass, and what can be read from it."""

from dataclasses import dataclass
from typing import Any

from torch import Tensor

from kgp_rl.value.backward import Stage
from kgp_rl.value.batch import Batch
from kgp_rl.value.equations import bellman_target
from kgp_rl.value.value_steps import ValueStep, works_on_anchors


def stage_index(decision: int, decisions: int, stages: int) -> int:
    """The `stages` are the last ones of a horizon of `decisions`. Earlier ones use the first."""
    return max(decision - decisions + stages, 0)


@dataclass
class Plan:
    """The solved `stages`, which are the last ones of a horizon of `decisions`.

    Earlier decisions use the first stage, and so look `len(stages)` decisions ahead.
    """

    stages: list[Stage]
    value_step: ValueStep
    decisions: int
    refresh: bool
    """Whether decisions made after the pass enter the surrogates at once."""

    @property
    def on_anchors(self) -> bool:
        return works_on_anchors(self.value_step)

    def index(self, decision: int) -> int:
        """The stage that serves a decision."""
        return stage_index(decision, self.decisions, len(self.stages))

    def predict(self, states: Tensor, h: int) -> tuple[Tensor, Tensor, Tensor]:
        """The optimistic Q, and the surrogate's centred mean and its std, each (n, A)."""
        stage = self.stages[h]
        mean, std = stage.surrogate.predict(stage.surrogate.query(states), stage.weights)
        return stage.q(states, mean, std), mean, std

    def value(self, states: Tensor, h: int) -> Tensor:
        """V at any states (n, d), after the value step. It is 0 past the last stage."""
        return self.values(states, slice(h, h + 1))[0]

    def values(self, states: Tensor, which: slice = slice(None)) -> Tensor:
        """`value` for several stages, followed by a row of zeros.

        Stages that share their anchors or their surrogate also share the kernel rows at `states`.
        """
        rows = states.new_zeros(len(self.stages[which]) + 1, len(states))
        source: Any = None
        for h, stage in enumerate(self.stages[which]):
            if self.on_anchors:
                if stage.nodes is not source:
                    source = stage.nodes
                    read = source.reader(states)
                rows[h] = read(stage.value)
            else:
                if stage.surrogate is not source:
                    source = stage.surrogate
                    query = source.query(states)
                q = stage.q(states, *source.predict(query, stage.weights))
                rows[h] = self.value_step(stage.best(states, q), stage.info)
        return rows

    def targets(self, data: Batch, h: int) -> Tensor:
        """r + V_h+1(s')."""
        return bellman_target(data.rewards, self.value(data.next_states, h + 1), alive=data.alive)
