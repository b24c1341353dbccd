"""Schedules for beta, the weight of the exploration bonus in Q = mean + beta x std.

A schedule is any callable from a `BetaContext` to a number.
"""

import math
import numbers
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from kgp_rl.errors import InputError
from kgp_rl.utils.options import build, check, option


@dataclass(slots=True)
class BetaContext:
    """What a schedule may read, for one stage of one backward pass."""

    stage: int
    horizon: int
    """H, the number of decisions in an episode."""
    episode: int
    planned_episodes: int | None
    """T, the number of episodes in the run, if it is known."""
    samples: int
    information_gain: float
    """gamma = log det(I + K / ridge) / 2, on the stage's data."""
    ridge: float
    radius: float | None
    """B, the radius of the RKHS ball, if it is fixed."""
    anchors: int
    dimension: int
    """The number of dimensions of a state and an action together."""
    reward_scale: float
    """The spread of the rewards. It is never 0."""
    regressions: int = 1
    """2 when the rewards have a regression of their own, which doubles a union bound."""
    for_rewards: bool = False
    """Whether this beta is for that regression of the rewards."""

    def total_episodes(self) -> int:
        if not self.planned_episodes:
            raise InputError("This schedule depends on T. Set planned_episodes.")
        return self.planned_episodes


Schedule = Callable[[BetaContext], float]


@dataclass
class Scaled:
    """beta = scale x the spread of the rewards, so that their units and level do not matter."""

    scale: float = option(0.5, least=0)

    def __call__(self, context: BetaContext) -> float:
        return self.scale * context.reward_scale


@dataclass
class Constant:
    """beta = value."""

    value: float = option(1.0, least=0)

    def __call__(self, context: BetaContext) -> float:
        return self.value


@dataclass
class Log:
    """beta = scale x sqrt(log((m H + 1) / delta)) with m anchors: [P] section 10."""

    scale: float = option(0.8, least=0)
    delta: float = option(0.1, above=0, below=1)

    def __call__(self, context: BetaContext) -> float:
        return self.scale * math.sqrt(
            math.log((context.anchors * context.horizon + 1) / self.delta)
        )


def confidence_multiplier(
    *, norm: float, noise: float, ridge: float, information_gain: float, delta: float, printed: bool
) -> float:
    """[P] lemma 3.2: |mu(z) - estimate(z)| is at most this x std(z), with probability 1 - delta.

    The multiplier is U + sigma sqrt(2 (gamma + log(1 / delta)) / ridge), where U is `norm`, sigma
    is `noise` and gamma is `information_gain`. `printed` has sqrt(ridge) U for U, as [P] prints it.
    """
    bias = norm * math.sqrt(ridge) if printed else norm
    return bias + noise * math.sqrt(2 * (information_gain + math.log(1 / delta)) / ridge)


@dataclass
class Cme:
    """beta = B (U + sigma sqrt((2 gamma + 2 log(2 H T / delta)) / ridge)): [P] section 4, step 2.

    `embedding_norm` is U, a bound on the norm of the conditional mean embedding (CME).
    `noise` is sigma, a bound on the RKHS norm of the noise; 2 sup sqrt(l(s, s)) always holds.
    `printed` has sqrt(ridge) U for U, as [P] prints it, which fails for a ridge under 1.
    A separate regression of the rewards has B = 1, U = `reward_norm` and sigma = `reward_noise`.
    """

    embedding_norm: float | None = option(1.0, least=0)
    noise: float = option(2.0, least=0)
    delta: float = option(0.1, above=0, below=1)
    printed: bool = False
    reward_norm: float = option(1.0, least=0)
    reward_noise: float = option(0.5, least=0)

    def __call__(self, context: BetaContext) -> float:
        if context.radius is None:
            raise InputError("beta=cme needs a fixed radius. Set agent.projection.radius.")
        if self.embedding_norm is None:
            raise InputError("This environment does not know U. Set beta.embedding_norm.")
        if context.for_rewards:
            radius = 1.0
            norm = self.reward_norm
            noise = self.reward_noise
        else:
            radius = context.radius
            norm = self.embedding_norm
            noise = self.noise
        # The union bound shares delta among this many events.
        events = 2 * context.horizon * context.total_episodes() * context.regressions
        return radius * confidence_multiplier(
            norm=norm,
            noise=noise,
            ridge=context.ridge,
            information_gain=context.information_gain,
            delta=self.delta / events,
            printed=self.printed,
        )


@dataclass
class Spectral:
    """beta = B_T of [Y] (4.8)-(4.9), which depends on the decay of the kernel's eigenvalues.

    `scale` is C_b, and `gamma` and `tau` describe the decay, as in assumption 4.3.
    """

    decay: str = option("exponential", choices=("finite", "exponential", "polynomial"))
    gamma: float = option(1.0, above=0)
    tau: float = option(0.0, least=0, below=0.5)
    scale: float = option(0.01, above=0)

    def __call__(self, context: BetaContext) -> float:
        h = context.horizon
        t = context.total_episodes()
        gamma = self.gamma
        if self.decay == "finite":
            if gamma % 1:
                raise InputError(f"A finite spectrum needs a whole beta.gamma, not {gamma}.")
            growth = gamma * math.sqrt(math.log(gamma * t * h))
        elif self.decay == "exponential":
            growth = math.sqrt(math.log(t * h)) * math.log(t) ** (1 / gamma)
        else:
            growth = math.log(t * h) * t ** self.exponent(context.dimension)
        return self.scale * h * growth

    def exponent(self, d: int) -> float:
        """kappa* of (4.9) in d dimensions. The corollary needs kappa* + xi* < 1/2."""
        gamma = self.gamma
        rate = gamma * (1 - 2 * self.tau)
        xi = (d + 1) / (2 * (gamma + d))
        kappa = math.inf
        if rate > 3:
            kappa = max(xi, (2 * d + gamma + 1) / ((d + gamma) * (rate - 1)), 2 / (rate - 3))
        if kappa + xi >= 0.5:
            raise InputError(
                f"Polynomial decay needs kappa* + xi* < 1/2, and in {d} dimensions it is "
                f"{kappa + xi:.3g}. Raise beta.gamma or lower beta.tau."
            )
        return kappa


SCHEDULES = {"scaled": Scaled, "constant": Constant, "log": Log, "cme": Cme, "spectral": Spectral}
DEFAULT_SCHEDULE = "scaled"


def make_schedule(choice: Any) -> Schedule:
    """Make a schedule from a name, a mapping with a name and options, a number or a callable."""
    if callable(choice):
        return choice
    if isinstance(choice, numbers.Real):
        choice = {"name": "constant", "value": choice}
    given = dict(choice) if isinstance(choice, Mapping) else {"name": choice or DEFAULT_SCHEDULE}
    name = check("beta", given.pop("name", DEFAULT_SCHEDULE), str, choices=SCHEDULES)
    return build(SCHEDULES[name], given, "beta.")


def describe_schedule(schedule: Schedule) -> dict[str, Any] | None:
    """The mapping that makes a built-in schedule again; None for a user's own."""
    for name, kind in SCHEDULES.items():
        if type(schedule) is kind:
            return {"name": name, **vars(schedule)}
    return None


def evaluate(schedule: Schedule, context: BetaContext) -> float:
    """Call the schedule, and refuse a beta that is negative or not finite."""
    beta = float(schedule(context))
    if not 0 <= beta < math.inf:
        raise InputError(f"The beta schedule gave {beta}. It must be finite and not negative.")
    return beta
