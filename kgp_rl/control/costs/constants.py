"""The numbers that steer the costs, each with its reason."""

AIM_AHEAD = 0.05
"""A learned reward may turn just past the data. So plans aim within their range or, while learning,
beyond it by this share."""
TIP = 0.01
"""An absolute error is rounded within its sensor's noise, or this share of its spread."""
TREND_ROWS, TREND_TERMS, TREND_PAIR_INPUTS, TREND_FORM_INPUTS = 300, 30, 48, 12
"""Bounds on the cost of the reward's trend: its rows, its greedy steps, and the inputs up to which
it tries terms that join two of them, and a whole quadratic form."""
PROGRESS_MISFIT, PROGRESS_GAIN = 0.01, 0.1
"""Terms for progress change what a plan aims at, so they need strong evidence: the others leave a
hundredth of the variance, and they cut that tenfold."""
UNSEEN = 0.002
"""Data that pass a kink by less than this share of their range have not seen its other side."""
PROMISING = 0.1
"""A sum that leaves more than this share of the variance is not worth pruning."""
SATURATED = 0.01
"""Positive rewards whose lowest are under this share of the best are flat far from the goal, so
their logarithm is what shows the way."""
UNDERFLOW = 1e-30
"""Below this share of the best, a reward in float32 has lost the digits of its logarithm."""
DEEPEST = 100.0
"""So far under its top, a logarithmic reward goes on falling only slowly, lest it underflow."""
NEARLY = 0.1
"""The reward has no GP if the trend leaves under this share of its std, and the GP over this share
of that."""
READ = 0.05
"""The reward's GP reads a state if that state's spread moves it by this share of its own."""
REWARD_HEADROOM = 0.5
"""A learned reward may exceed the best seen by this share of the range seen."""
GOAL_LEVELS, GOAL_PAID = 10, 0.9
"""Rewards with more values have a slope of their own. The goal is where they are near the best."""
GOAL_CORE, GOAL_GAIN = 0.7, 0.7
"""Unpaid steps count against a box only within this share of its size, which a round goal also
fills. A further reading must leave at most this share of them."""
GOAL_MARGIN = 0.1
"""The box is wider by this share of the spread, over the number of paid steps. With no width, it
could never be refuted."""
GOAL_WIDTH, GOAL_EFFORT = 0.5, 0.05
"""The hill's least width, in spreads, and what a full action costs on it, lest plans chatter."""
LIMIT_MARGIN = 3
"""The chance of ending starts to rise so many typical moves before a limit, to leave room for
errors. A wider margin would keep the agent from a goal that lies near the limit."""
MAX_BASE_RISK = 0.03
"""Away from any limit the risk grows with the distance from the states survived. Its size is the
share of the steps that ended an episode, up to this."""
BROAD = 4.0
"""V learns the power of a fading reward at which most states earn over exp(-4) of the best. The
anchors would miss a narrow peak."""
