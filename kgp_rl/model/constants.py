"""The numbers that several modules read. Each other number is in the module that uses it.

Inputs and outputs are standardised, so none has a unit.
"""

NOISE_FLOOR = 1e-6
"""The least noise variance, which keeps the factors well conditioned in a deterministic plant."""

OUTLIER_Z = 4.0
"""A residual of more than so many predicted stds is not noise, which gives one in 16,000 steps."""

INITIAL_WALK_STEPS = 20
"""An episode starts with a disturbance as uncertain as its random walk is after so many steps."""

KNOWN_ROWS = 20
"""The rows that a free run starts from. So a chosen history usually has at most 19 steps."""

BIAS_THRESHOLD = 0.6
"""The disturbance has changed if the running mean of about 10 innovations exceeds so many stds.
Noise alone does that in one step of a hundred."""

NEW_DISTURBANCE = 0.25
"""After such a change, the estimate's variance is raised to this share of the noise's. The filter
then takes in a fifth of each innovation."""
