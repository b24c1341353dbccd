"""The numbers that steer the value learner and are not options, each with its reason.

They were chosen on the tasks of docs/results.md. Tolerances of solvers stay with the solvers.
"""

# Time

MAX_REPEAT, MIN_DECISIONS = 4, 50
"""An action is held for up to 4 steps, while an episode keeps 50 decisions. One short step changes
Q too little for the regression to tell the actions apart."""
LEAST_FRESH = 200
"""The refresh holds `max_points` decisions but at least so many, lest plans come too often."""
TIE = 1e-10
"""Actions whose Q differ by less than this share of the values are tied: the gap is rounding."""

# Starting values of the hyperparameters

LENGTH = 0.17
"""A length-scale is this x sqrt(dimensions) x the range seen, as distances grow with that root."""
ACTION_LENGTH = 0.5
"""The length-scale of a continuous action, as a share of its range: a grid of three spans two."""
RIDGE = 0.03
"""Small, so that one visit removes most of the bonus and the agent moves on."""
RESCALE_GROWTH = 1.1
"""The kernel is rebuilt once a range has grown by a tenth, since that costs a new factor."""

# Learning them

FIRST_FIT = 30
"""With fewer decisions the likelihood says too little about length-scales."""
REFIT_GROWTH, LARGE_DATA, LARGE_REFIT_GROWTH = 1.2, 5000, 2
"""Fits and choices of points come when the data have grown by a factor, which keeps their cost per
decision bounded. Large data change them little, so they wait longer."""
FIT_SAMPLE, FIT_EVALUATIONS = 250, 8
"""The targets and the steps of one fit. Each starts from the last, so a rough one will do."""
ROUGH_PLAN_SAMPLE = 20_000
"""A plan that only supplies those targets uses at most so many decisions of a large log."""
EACH_LENGTH_PRECISION, MEAN_LENGTH_PRECISION, RIDGE_PRECISION = 4.0, 200.0, 50.0
"""Of the Gaussian priors on log(value / default). The likelihood alone prefers long length-scales
and a small ridge, which fit the targets seen but explore too little."""
RIDGE_RANGE = (RIDGE / 1.5, 1.0)
"""For the same reason the ridge may rise far, but hardly fall."""

# Choosing points

ANCHOR_NOVELTY, INDUCING_NOVELTY = 0.01, 0.003
"""A point is added while this share of its variance is unexplained. For inducing points it is a
tenth of the ridge, so that the approximation adds little to the noise."""
POLICY_REFINEMENT, POLICY_CANDIDATES, POLICY_MAX_DATA = 20, 2500, 50_000
"""An agent corrects its approximations by visiting where they err. A frozen policy cannot, but is
planned only once, so it gets finer points from more candidates unless the data are vast."""

# The range of the values, and the hope

SAME_REWARD = 1e-12
"""Rewards that differ by less than this share of their size are the same: the gap is rounding."""
HOPE_IN_COSTS = 100
"""The hope for each decision is at most so many mean costs of one. Then those no longer deter,
even where only the last decision of an episode is new."""
LEAST_HOPE = 0.1
"""A margin under this share of the mean cost moves nobody, as in a regulator whose best step is
nearly free. It would only keep the length-scales short."""
FEW_CELLS = 8
"""The best reward counts as ordinary until the cells without it outnumber those with it by more
than this: a task of fewer states is cheap to explore in full. So it does if one action has earned
it at every one of more tries than this."""
HOPE_GROWTH, HOPE_EPISODES = 1.5, 3
"""Hope costs regret, so after the last new state and action it lasts only half as long again as
that took, and three episodes more."""
HOPE_CELLS, HOPE_MAX_PAIRS = 16, 2000
"""A continuous state is new if its cell is, with 16 to the range seen. In many dimensions nearly
all are, so the hope also ends after 2,000 pairs of a cell and an action."""
HOPE_DIMENSIONS = 3
"""Beside a peak of reward, an ending is looked for only in so many continuous dimensions. With more
the search cannot cover the states, and would keep a regulator from learning until it ends."""
LEAST_STRETCH = 0.25
"""Hope shortens the length-scales down to this share of their default, which is about one cell."""

# The frozen policy

CAUTION = 0.03
"""A pessimistic beta grows by this share of the range of the targets, which errors scale with."""
POLICY_RADIUS_FACTOR = 4
"""With the prior mean far from the ceiling, V has a larger norm, so the radius must grow."""
REWARD_NOVELTY, REWARD_POINTS = 1e-6, 1000
"""A known reward has no noise, so it is interpolated on much finer points than the anchors."""
FLOOR_SAMPLE = 2000
"""The targets from which the prior mean is taken, at each stage."""

# The warning against pooling

FIRST_STAGE_CHECK, STAGE_CHECK_SAMPLE, STAGE_CHECK_Z = 100, 1000, 5.0
"""The test is quadratic in its sample, and repeated, so it asks for a z that chance never gives."""
