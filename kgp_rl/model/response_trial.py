"""Testing whether a surprise comes from a changed response to the actions.

A new load, a spike or a noisier sensor surprises too, and a gain that was fitted to those would
spoil the control. So two explanations of the innovations compete, each as a Kalman filter:

    the load:      innovation = load + noise
    the response:  innovation = load + effects @ (the change of the weights) + noise

The weights are those of `adaptation.py`. A sequential probability ratio test decides between the
two, by how well each predicts the next innovation. Only then does the controller use the change.

`control/export/c/adaptation.c` has the same in C. Change the two together.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from kgp_rl.core.arrays import Array, Mask

SURPRISE = 3.0
"""An innovation of over so many stds starts a trial, or lets one that is running move further."""
LOAD_JUMP = 0.5
"""The load's variance is then at least this share of that innovation's square."""
EVIDENCE = 5.0
"""The log likelihood ratio at which a change is accepted. At minus this, the trial ends."""
PATIENCE = 50
"""A trial that finds no evidence either way ends after so many steps."""


class Step(NamedTuple):
    """What the disturbance filter has met in one step. Each has an entry for each output."""

    innovation: Array
    variance: Array
    """The innovation's, if nothing has changed."""
    read: Mask
    taken: Array
    """The share of the innovation that the disturbance estimate has taken up."""


@dataclass
class Trial:
    """A load here is what the disturbance estimate has yet to take up."""

    absorbed: Array
    """(outputs, weights): the part of the effects that the disturbance estimate has taken up."""
    mean: Array
    """Under a changed response: the change of each weight, and then each output's load."""
    covariance: Array
    load: Array
    """Under the same response, as is the next."""
    load_variance: Array
    evidence: float
    """The log likelihood ratio of a changed response, so far."""
    unexplained: Array
    """For each output, the size of the last error of the better explanation."""
    accepted: bool = False
    """Whether it has accepted a change so far."""

    @classmethod
    def begin(cls, absorbed: Array) -> "Trial":
        outputs, weights = absorbed.shape
        size = weights + outputs
        zeros = np.zeros(outputs)
        return cls(absorbed, np.zeros(size), np.zeros((size, size)), zeros, zeros, 0.0, zeros)

    def after(self, step: Step, effects: Array, drift: Array) -> "Trial":
        """The trial one step on.

        `effects` (outputs, weights) is the Jacobian of that step's prediction, and `drift` is what
        a surprise adds to the weights' covariance.
        """
        weights = len(drift)
        loads = np.arange(weights, len(self.mean))
        effects = effects - self.absorbed
        rows = np.concatenate([effects, np.eye(len(loads))], 1) * step.read[:, None]
        errors = step.innovation - rows.dot(self.mean)
        load_errors = step.innovation - self.load * step.read
        ratios = (step.variance + load_errors**2) / (step.variance + errors**2)
        # These are Cauchy likelihoods, in which one wild step counts for little.
        evidence = self.evidence + np.log(ratios).sum() - EVIDENCE / PATIENCE

        covariance = self.covariance.copy()
        load_variance = self.load_variance
        surprising = is_surprising(step.innovation, step.variance)
        if surprising.any():
            jump = LOAD_JUMP * surprising
            covariance[:weights, :weights] += drift
            covariance[loads, loads] = np.maximum(covariance[loads, loads], jump * errors**2)
            load_variance = np.maximum(load_variance, jump * load_errors**2)

        mean = self.mean
        for row, innovation, variance in zip(rows, step.innovation, step.variance, strict=True):
            pull = covariance.dot(row)
            total = row.dot(pull) + variance
            mean = mean + pull * ((innovation - row.dot(mean)) / total)
            covariance -= pull[:, None] * pull / total
        gain = step.read * load_variance / (load_variance + step.variance)

        left = 1 - step.taken
        kept = np.concatenate([np.ones(weights), left])
        return Trial(
            absorbed=self.absorbed + step.taken[:, None] * effects,
            mean=kept * mean,
            covariance=kept[:, None] * kept * covariance,
            load=left * (self.load + gain * load_errors),
            load_variance=left**2 * (1 - gain) * load_variance,
            evidence=float(evidence),
            unexplained=np.minimum(np.abs(errors), np.abs(load_errors)),
            accepted=self.accepted,
        )

    def accept(self) -> Array:
        """Return the change of the weights. In place, go on to test for a further one."""
        weights = self.absorbed.shape[1]
        change = self.mean[:weights].copy()
        self.mean[:weights] = 0.0
        self.load = self.mean[weights:].copy()
        self.load_variance = self.covariance.diagonal()[weights:].copy()
        self.evidence = 0.0
        self.accepted = True
        return change


def is_surprising(innovation: Array, variance: Array) -> Mask:
    return innovation**2 > SURPRISE**2 * variance
