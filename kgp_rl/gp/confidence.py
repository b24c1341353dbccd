"""The width of the uniform confidence band."""

import math


def confidence_multiplier(
    *, norm: float, noise: float, ridge: float, information_gain: float, delta: float, printed: bool
) -> float:
    """[P] lemma 3.2: |mu(z) - estimate(z)| is at most this x std(z), with probability 1 - delta.

    `norm` is U. Its term is U, or sqrt(ridge) U as printed.
    """
    bias = norm * math.sqrt(ridge) if printed else norm
    return bias + noise * math.sqrt(2 * (information_gain + math.log(1 / delta)) / ridge)
