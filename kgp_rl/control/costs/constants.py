"""The numbers that several modules share. The others stand beside their use."""

AIM_AHEAD = 0.05
"""A learned reward may turn just past the data. So plans aim within the data's range or, while
learning, beyond it by this share of that range."""

TIP = 0.01
"""An absolute error is rounded to a parabola within its sensor's noise, and at least within this
share of that sensor's spread."""

SATURATED = 0.01
"""Positive rewards whose lowest are under this share of the best are flat far from the goal, so
their logarithm is what shows the way."""

UNDERFLOW = 1e-30
"""Below this share of the best, a reward in float32 has lost the digits of its logarithm."""
