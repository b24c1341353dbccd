"""A small network that imitates MPC, trained on the model's own rollouts."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from kgp_rl.core.arrays import Array
from kgp_rl.dynamics import constants
from kgp_rl.dynamics.codes import Codes
from kgp_rl.dynamics.pilot import Course, Pilot
from kgp_rl.dynamics.regression import spread_of


class Student(nn.Module):
    """From observations to flat actions: a linear law, plus two hidden layers."""

    centre: Tensor
    gain: Tensor
    actions: Tensor

    def __init__(self, observations: Array, codes: Codes) -> None:
        super().__init__()
        size, width = observations.shape[1], constants.STUDENT_WIDTH
        self._table = codes.table
        choices = (
            np.array([[-1.0], [1.0]]) * np.ones(codes.size) if codes.table is None else codes.table
        )
        outputs = codes.size if codes.table is None else len(choices)
        buffers = observations.mean(0), 1 / spread_of(observations), codes.decode(choices)
        for name, value in zip(("centre", "gain", "actions"), buffers, strict=True):
            self.register_buffer(name, torch.tensor(value, dtype=torch.float32))
        self._whole, self.linear = codes.whole, nn.Linear(size, outputs)
        layers = nn.Linear(size, width), nn.Linear(width, width), nn.Linear(width, outputs)
        self.hidden = nn.Sequential(layers[0], nn.SiLU(), layers[1], nn.SiLU(), layers[2])

    def forward(self, observation: Tensor) -> Tensor:
        outputs = self._outputs(observation)
        if self._table is not None:
            return self.actions[outputs.argmax(1)]
        low, high = self.actions[0], self.actions[1]
        actions = torch.minimum(torch.maximum(low + (high - low) * (outputs + 1) / 2, low), high)
        return actions.round() if self._whole else actions

    def fit(self, observations: Array, codes: Array) -> None:
        x, y = (torch.tensor(part, dtype=torch.float32) for part in (observations, codes))
        labels = None if self._table is None else (y @ y.new_tensor(self._table).T).argmax(1)
        steps = constants.STUDENT_ITERATIONS
        optimiser = torch.optim.LBFGS(
            self.parameters(), 1, steps, history_size=20, line_search_fn="strong_wolfe"
        )

        def loss() -> Tensor:
            optimiser.zero_grad()
            outputs = self._outputs(x)
            if labels is None:
                # Past a bound is as good as on it. The loss is nearly |miss|, to leave no offset.
                misses = (outputs - y) * ~((y.abs() > 0.999) & (outputs * y > 1))
                total = (misses.square() + 1e-4).sqrt().mean()
            else:
                total = nn.functional.cross_entropy(outputs, labels)
            total = total + 1e-6 * sum(p.square().sum() for p in self.parameters())
            total.backward()
            return total

        optimiser.step(loss)

    def _outputs(self, observation: Tensor) -> Tensor:
        x = (observation - self.centre) * self.gain
        return self.linear(x) + self.hidden(x)


def distil(
    pilot: Pilot, horizon: int, seed: int, trusted: bool
) -> tuple[Student, dict[str, float]]:
    """The network, and how closely it follows on fresh rollouts.

    MPC drives the first rollouts. After that the network drives and MPC says what it would have
    done, which shows the network how to recover from its own errors (DAgger, Ross et al. 2011).
    """
    world = _World(pilot, horizon, np.random.default_rng(seed), trusted)
    first, *later = constants.STUDENT_ROLLOUTS
    observations, codes, _ = world.roll_out(world.starts(first), None, 0, kicks=True)
    with torch.random.fork_rng([]), torch.inference_mode(False), torch.enable_grad():
        torch.default_generator.manual_seed(seed)
        student = Student(observations, pilot.simulator.codes)
        student.fit(observations, codes)
        for turn, count in enumerate(later, 1):
            seen, wanted, _ = world.roll_out(world.starts(count), student, turn, kicks=True)
            observations, codes = np.vstack([observations, seen]), np.vstack([codes, wanted])
            student.fit(observations, codes)
    starts, turn = world.starts(constants.STUDENT_TRIALS), len(later) + 1
    seen, wanted, own = world.roll_out(starts, None, turn)
    imitated = world.roll_out(starts, student, turn, labelled=False)[2]
    gaps = np.abs(world.codes_of(student, seen) - wanted)
    gap = gaps.any(1).mean() if pilot.simulator.codes.discrete else gaps.mean() / 2
    return student.eval(), {
        "action_gap": float(gap),
        "cost_ratio": (imitated + 1e-12) / (own + 1e-12),
    }


class _World:
    """The model as a plant, with its noise."""

    def __init__(self, pilot: Pilot, horizon: int, rng: np.random.Generator, trusted: bool) -> None:
        self._pilot, self._sim, self._rng, self._trusted = pilot, pilot.simulator, rng, trusted
        self._model = model = pilot.simulator.model
        self._length = min(constants.STUDENT_STEPS, max(horizon // model.repeat // 2, 1))

    def starts(self, count: int) -> Array:
        """Blends of two visited states, mostly near one of them."""
        hyper, chart = self._model.dynamics.hyper, self._model.chart
        visited = chart.state((hyper.centre + hyper.scale * hyper.x)[:, : -self._sim.codes.size])
        one, other = visited[self._rng.integers(len(visited), size=(2, count))]
        return one + self._rng.uniform(-0.15, 0.3, (count, 1)) * chart.difference(other, one)

    def _kicked(self, code: Array) -> Array:
        codes = self._sim.codes
        size = np.exp(self._rng.uniform(-2.5, 0.3))
        return codes.nearest(
            (code + size * self._rng.normal(size=len(code)))[None], np.eye(len(code))
        )[0]

    def codes_of(self, student: Student, observations: Array) -> Array:
        actions = student(torch.tensor(observations, dtype=torch.float32))
        return self._sim.codes.encode(actions.numpy(force=True).astype(float))

    def roll_out(
        self,
        starts: Array,
        student: Student | None,
        seed: int,
        labelled: bool = True,
        kicks: bool = False,
    ) -> tuple[Array, Array, float]:
        """The observations, MPC's codes there, and how far the rewards fell short of the best."""
        sim, model, lessons, cost = self._sim, self._model, [], 0.0
        shape = len(starts), self._length, sim.size
        noises = np.random.default_rng(seed).normal(0, model.dynamics.noise_stds(), shape)
        for state, noise in zip(starts, noises, strict=True):
            course = Course()
            for t in range(self._length):
                seen, code = model.chart.observation(state), np.zeros(sim.codes.size)
                if labelled:
                    step = t * model.repeat
                    action = self._pilot.act(course, seen, step, self._rng, trusted=self._trusted)
                    lessons.append((seen, code := sim.codes.encode(action)))
                if student:
                    code = self.codes_of(student, seen[None])[0]
                settled = course.plans and course.plans.settled
                if kicks and settled and self._rng.random() < constants.STUDENT_KICKS:
                    code = self._kicked(code)
                self._pilot.overridden(course, seen, code)
                after = np.clip(
                    state + sim.change(state, code) - sim.load + noise[t], *model.bounds
                )
                row, state = np.r_[state, code, after][None], after
                cost += max(model.repeat * model.best_reward - sim.rewards(row).item(), 0)
                if model.endings and (ending := sim.ending(row))[0].item() > 0.9:
                    cost += max(
                        (self._length - t) * model.repeat * model.best_reward - ending[1].item(), 0
                    )
                    break
        parts: Any = map(np.array, zip(*lessons, strict=True)) if lessons else (starts, starts)
        observations, codes = parts
        return observations, codes, cost
