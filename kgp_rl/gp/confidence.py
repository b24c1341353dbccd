"""The width of the uniform confidence band."""

import math


def confidence_multiplier(
    *, norm: float, noise: float, ridge: float, information_gain: float, delta: float, printed: bool
) -> float:
    """[P] lemma 3.2: |mu(z) - estimate(z)| is at most this x std(z), with probability 1 - delta.

    The multiplier is U + sigma sqrt(2 (gamma + log(1 / delta)) / ridge), where U is `norm`, sigma
    is `noise` and gamma is `information_gain`. `printed` has sqrt(ridge) U for U, as [P] prints it.
    """
    bias = norm * math.sqrt(ridge) if printed else norm
    return bias + noise * math.sqrt(2 * (information_gain + math.log(1 / delta)) / ridge)
