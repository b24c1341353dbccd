"""The numbers that steer the model of the plant, each with its reason.

Inputs and outputs are standardised, so none has a unit. `benchmarks/identification.py ablation`
measures those of the memory and of the choice among candidates.
"""

# The GP

FIT_SAMPLE, LAGGED_FIT_SAMPLE, CANDIDATES = 150, 400, 450
"""Rows behind the hyperparameters, without and with lags, and rows among which inducing points are
picked. They bound the cost of a fit."""
PRIOR_SD = 2.0
"""Of the Gaussian prior on each log hyperparameter: wide, so that unused inputs can be dropped."""
FIT_EVALUATIONS = 20
"""Of the likelihood, in a fit that starts from the last one. A first fit gets twice as many."""
NOISE_FLOOR = 1e-6
"""The least noise variance, which keeps the factors well conditioned in a deterministic plant."""
INDUCING_NOVELTY = 0.1
"""Points are added while the unexplained variance exceeds this share of the noise."""
OUTLIER_Z, OUTLIER_SIZE, OUTLIER_SHARE = 4.0, 0.3, 0.1
"""A jump is a miss of over 4 predicted stds that is also large beside the output's own spread.
At most a tenth of the rows are left out: more would be the plant's ordinary behaviour."""
LEAST_SPREAD = 0.01
"""An input that has hardly moved counts as having this spread, which keeps its doubt finite."""
HEAD_START = 20
"""An episode starts with the load that the random walk would reach in so many steps."""

# The memory

KNOWN = 20
"""The rows that a free run starts from. So a chosen history usually has at most 19 steps."""
LONG_GAIN = 0.2
"""A longer one must raise a row's log likelihood by this much, which filtering noise does not."""
ROWS_PER_LAG, MOST_LAGGED = 2, 128
"""A history that is chosen needs 2 rows for each number that it holds, and holds at most 128."""
EXACT, EVIDENT = 0.02, 3.0
"""No history is sought if a GP without one explains the changes to 0.02 of their spread, and takes
under 0.02 of them for jumps or beats a linear model with one. A history needs no further proof if
that linear model leaves a third of what the GP leaves."""

# Held-out free runs

FOLDS, STARTS = 4, 8
"""The rows are held out in 4 blocks, and 8 runs start within the length of each run."""
LOST = 0.5
"""Candidates are compared up to the step at which even the best misses by half the spread."""
REFINEMENTS, REFINEMENT_STEPS = (10.0, 1.0), 60
"""Refining adds the errors of 60-step free runs to the fit. Successive errors are alike, so at
first 10 of them count as one."""
REFINEMENT_SIZE = 6e6
"""The most numbers in the Jacobian of those errors."""
HANDICAP = 1.07
"""The held-out errors of a short log are noisy. So a candidate must win by this factor for each
refinement, twice more if it is half nonlinear, and four times more if wholly."""
MAX_WIDENING = 10.0
"""Of the one-step std. Beyond this the misses are jumps, which no width describes."""

# The estimator

LASTING, NEW_DISTURBANCE = 0.6, 0.25
"""A new load has come if the mean of about 10 misses is 0.6 stds, which noise gives in one step of
a hundred. The load's variance is then raised to a quarter of a miss's."""
