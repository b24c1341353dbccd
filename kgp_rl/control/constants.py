"""The numbers that steer `gp_mpc` and are not options, each with its reason.

They were chosen on the tasks of docs/results.md, apart from the held-out ones. Inputs and outputs
are standardised, so none has a unit.
"""

# Data

MAX_STATES = 64
"""Each number of the observation has a GP of its own, so the cost grows with their square."""
FIRST_FIT = 10
"""Steps of random actions before the first model. Fewer do not show what an action does."""
MEMORY, LATEST, STARTS = 1200, 200, 150
"""Rows behind the posterior, which bounds the cost of a fit. They are picked for their spread, so
the latest are added for free runs. And the starts of episodes that a policy keeps."""
RARE = 100
"""The most rows that are added for their sparse reward."""
REFIT_GROWTH, LARGE_DATA, LARGE_REFIT_GROWTH = 1.3, 200, 2.0
"""Hyperparameters are fitted when the data have grown by a factor, which bounds the cost per step.
Large data change them little, so they wait longer."""
REFRESH_GROWTH = 1.1
"""The posterior takes in new data once they add a tenth, or hold an ending: between episodes, and
within them while the guard or limits hold plans back."""
SURPRISED_GROWTH = 1.02
"""After a large miss a guarded model takes them in sooner: it has come to where it is wrong."""

# End stops

STOP_ZONE, STOP_ROWS = 0.1, 3
"""A stop is looked for in the outer tenth of a sensor's range, given 3 rows for each input in
between."""
STOP_MISS, STOP_IMPACT = 2.0, 0.2
"""A hit falls short by twice the worst miss of a linear model in between. The hardest must do so by
this share of the usual change, as a false stop keeps plans from the data that would refute it."""
STOP_MARGIN = 0.02
"""Contact is taken to begin this share of the range before the first hit, as a stop may be soft."""
STOP_PENALTY = 10.0
"""On the square of how far a plan passes a stop, in spreads of that state and of the rewards."""

# History

SEARCH_HISTORY, SQP_HISTORY = (12, 32), (15, 128)
"""For each solver: the most steps in a history that is chosen, and the most numbers in the state
that it makes. iLQR pays for each of them, and SQP hardly."""
SPARING, GENEROUS = (1.5, 0.03), (1.0, 0.003)
"""The factor by which a history must cut the error of held-out free runs, and what each of its
steps must add to a row's log likelihood. The second is for SQP, and for data from a closed loop:
there a model without lags predicts well, and is sure of a wrong effect."""

# Staying near a controller

LOG_ROWS = 5000
"""The latest rows of a log, from which its controller is recovered."""

# SQP

NONLINEAR = 0.1
"""A plant is linear if a linear fit to its model leaves under this share of the changes' std."""

# Time

MIN_DEPTH, MAX_DEPTH = 15, 30
"""In decisions. Shorter plans do not find a swing-up; longer ones cost more than a longer hold."""
MIN_DECISIONS = 50
"""Holding actions must leave an episode so many decisions."""
HELD_WINDOWS = 50
"""With so many holds in the data, the model no longer needs steps whose actions differed."""

# The search

CAUTION = 3.0
"""A pessimistic policy takes this, times the spread of the rewards, off for each unit of std."""

# The value beyond a plan

SAMPLE = 2000
"""The transitions that are looked at to tell whether rewards are sparse, which bounds the cost."""
PLATEAU = 0.2
"""Rewards are sparse if this share of the steps that fall short of the best earn the very same."""
UNSETTLED, FAR_END = 0.5, 3
"""Plans are too short if half of an episode's did not reach the best reward. Only those count that
had 3 times their length still to go."""
MACRO_STEPS, STAGES = 5, 50
"""A plan is as long as 5 leaps, and the value looks at most 50 leaps ahead."""
ANCHORS, FINEST, VALUE_LENGTH = 600, 0.05, 3.0
"""The most anchors, their least distance in spreads, and the length-scale in their distances."""
SHORTEST = 1.0
"""The least length-scale, in spreads. With less, V has gaps between the paths of anchors."""
MOST_MACRO_STEPS = 15_000
"""From all anchors with all actions, which bounds the memory where those are many."""
RADIUS = 10.0
"""Of the ball, in norms of a constant as large as V's box. Sound values have stayed under 4."""
VISITS, VISIT_RIDGE = 256, 0.02
"""Of the GP on the states visited, whose std is the bonus: its most points, and its ridge."""
VALUE_BONUS, HOPEFUL_BONUS = (0.3, 0.5), (30.0, 1.5)
"""The factors on beta and on that GP's length-scale. The second pair holds until a goal shows:
the bonus must then outweigh any step's cost, and keep growing far from the data."""
IMPATIENCE = 0.98
"""A gain counts so much a leap later, lest a goal that pays at any time be put off for ever."""
ROUNDS, WALKERS, WALK = 2, 40, 15
"""The anchors follow the greedy policy twice, along 40 paths of 15 leaps through the model."""
VALUE_STEPS = 50
"""The fewest steps of data for a value. A model of fewer is wrong over so many leaps."""
