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

BASELINE_STEPS, TO_LEARN_REWARD = 50, 3
"""The baseline acts alone for so many steps, or one horizon. A model of fewer is too sure. A
learned reward needs 3 times as many, since within one episode its inputs move together."""
ERRORS, DOUBTS = (0.5, 0.7), (0.25, 0.5)
"""A plan acts alone if held-out free runs miss by under half the spread, and each action's effect
is known to a quarter, which feedback copes with. From the second numbers on, the reference does."""
MINOR = 0.3
"""An effect is judged as if it were at least this share of the largest action's."""
SMALL_MOVE, PROBE = 0.2, 0.1
"""In codes: the move whose effect the data must show, which is a tenth of the range, and how far a
learning agent may leave the reference while they do not."""
LEARNING_REACH, REACH, GUARDED_REACH = 1.0, 2.0, 5.0
"""Plans pass the range of the actions tried by so many times its width: while they learn within
limits, otherwise, and with a reference to hand back to."""
UNTRUSTED_REACH = (1.0, 0.1)
"""The same without trust, at the two ERRORS. A wrong model must not widen the range as it roams."""
KNOWN = (0.5, 3.0)
"""The reference acts where a step's std, beyond the noise, is over so many usual changes of state.
A frozen plan could stay at a wrong bound for good. The second is for an agent that learns there,
and for limits, which the reference does not know."""
LONG_DEAD_TIME = 12
"""Without trust, a limit that so many steps would reach hands back. With no reference, the action
goes back for as long to where the episode began. After that the plan is the better guess."""
AIM_AHEAD = 0.05
"""A learned reward may turn just past the data. So plans aim within their range or, while learning,
beyond it by this share."""
CLONE_ROWS = 5000
"""The latest rows of a log, from which its controller is recovered."""
CLONE_AS_GOOD, CLONE_EXACT, CLONE_UNEXPLAINED = 1.5, 0.05, 0.5
"""The simplest PID within 1.5 of the best miss is taken. A GP joins it if it leaves 5% of the
actions' spread. If both leave half, the log has no controller to stay near."""
CLONE_BY_HAND = 0.8
"""Nor has it one if this share of its steps hold, and a PID leaves as much of the moves."""
FADING = 0.8
"""What is left, a step later, of the offset with which a reference takes over."""

# Faults of sensors

OUTAGE = 10
"""The steps for which a missing reading is predicted. After them the action is held."""
WILD_Z, JUMP, FAR = 10.0, 2.0, 10.0
"""A reading is wild if it misses by 10 predicted stds, and by twice both its spread and its largest
change so far. Without a prediction, it must pass the data by 10 times their size."""
STUCK, OWED = 5, 4.0
"""A sensor is stuck if it repeats itself 5 times, while the model expects it to move by 4 times its
noise and its resolution."""
NOISY, ABRUPT = 0.05, 0.01
"""Or if it is noisy, by this share of its usual change, and stops after a change of over this share
of its noise. A plant without noise comes to rest by ever smaller steps."""

# Limits

TIGHTENING, BUFFER = 2.0, 0.03
"""Plans keep from a limit by 2 stds of a free run to the end of the REACTION, plus this share of
the states' spread."""
REACTION = 5
"""The steps after the dead time for which errors add up before feedback undoes them."""
LIMIT_PENALTY, SEARCH_PENALTY = 1e4, 1e3
"""For SQP and for iLQR: the weight on the square of a shortfall, in spreads of the rewards."""

# SQP

MOST_MOVES = 30
"""Of each action in a plan, which bounds the cost of a long one."""
SQP_ITERATIONS, CONVERGED = 5, 1e-3
"""For a first plan or a cost that is not quadratic: the most, and the change of the first code
under which they stop."""
SMOOTHING, SHARP = 0.003, 10.0
"""The penalty on each change of action, as a share of the cost's curvature in that action. A cost
whose curvature is 10 times greater at its best has a tip, and gets TIP times that."""
NONLINEAR = 0.1
"""A plant is linear if a linear fit to its model leaves under this share of the changes' std."""
TIP = 0.01
"""An absolute error is rounded within its sensor's noise, or this share of its spread."""

# The exported network

STUDENT_WIDTH, STUDENT_ITERATIONS = 48, 800
"""Neurons in each hidden layer, and iterations of L-BFGS after each round of rollouts."""
STUDENT_ROLLOUTS, STUDENT_TRIALS, STUDENT_STEPS = (60, 50, 40), 15, 20
"""Rollouts in each round, rollouts that measure how closely it follows, and their decisions."""
STUDENT_KICKS = 0.3
"""The share of settled decisions at which the action is disturbed, lest most lessons be at rest."""

# The reward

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

# A goal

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

# Endings

LIMIT_MARGIN = 3
"""The chance of ending starts to rise so many typical moves before a limit, to leave room for
errors. A wider margin would keep the agent from a goal that lies near the limit."""
MAX_BASE_RISK = 0.03
"""Away from any limit the risk grows with the distance from the states survived. Its size is the
share of the steps that ended an episode, up to this."""

# Time

MIN_DEPTH, MAX_DEPTH = 15, 30
"""In decisions. Shorter plans do not find a swing-up; longer ones cost more than a longer hold."""
MIN_DECISIONS = 50
"""Holding actions must leave an episode so many decisions."""
HELD_WINDOWS = 50
"""With so many holds in the data, the model no longer needs steps whose actions differed."""
TAIL, TAIL_DECISIONS = 10, 5
"""The mean of a plan's last 5 rewards also counts for 10 decisions beyond it. The last one alone
would reward a plan that merely flies past the goal at its end."""
SETTLED, SETTLING_DOUBLINGS, SETTLING_DISCOUNT = 0.5, 6, 0.98
"""A plan that ends within this share of the rewards' spread of the best has arrived. It then also
pays the cost of an LQR over 2^6 more decisions, which keeps slow modes from drifting. The discount
bounds modes that the model wrongly takes to be unstable."""
GUIDE_STEP = 0.2
"""Of the differences on a value function beyond the plan, as a share of each state's spread."""
SURVIVAL = 50
"""Decisions beyond the plan whose rewards an ending would forgo."""

# The search

CAUTION = 3.0
"""A pessimistic policy takes this, times the spread of the rewards, off for each unit of std."""
PLANS, RANDOM_TRIALS = 4, 4
"""Plans that are improved side by side, and random changes tried on each in an iteration."""
STEP_SIZES = (0.0, 1.0, 0.5, 0.2, 0.05)
"""Of the line search. The first keeps the plan as it is."""
DAMPING_FACTORS = (4.0, 0.3, 1.0, 2.0, 4.0)
"""For each step size, what the damping is multiplied by if that step was the best."""
RESTART_TRIALS, RESTART_AGE = 32, 6
"""The worst plan starts anew from the best of so many random ones, after so many iterations."""
FIRST_ITERATIONS, MORE_ITERATIONS = 12, 3
"""At the start of an episode, and at most in a later decision."""
RISKY_FIRST_ITERATIONS = 60
"""Once episodes are known to end early, since a poor first plan may then cost the whole episode."""
WORTHWHILE, NEGLIGIBLE = 0.03, 0.002
"""The search goes on while an iteration wins this share of what the plan falls short of the best,
plus the second share of the rewards' spread at every step."""
SURPRISE = 0.1
"""A state that misses its prediction by this share of its spread gets a new plan."""
DAMPING, DAMPING_RANGE = 0.01, (1e-3, 10.0)
"""The curvature added to the reward's, as a share of its slope. It follows the line search."""
BARRIER, BARRIER_DECAY = 0.5, (0.98, 0.7)
"""An action at its bound gives no feedback, and iLQR then stalls on an unstable plant. So a random
plan starts with a barrier of this share of the rewards' spread. The best plan's shrinks in each
iteration, faster once it has settled, so that it ends up without bias."""
BARRIER_POLE = 1.1
"""The barrier's pole lies just outside the codes, so that an action can reach its bound."""
POWERS = (1.0, 0.1, 0.3, 0.03)
"""If the reward saturates, each plan climbs another power of it. The true one picks among them."""

# The value beyond a plan

SAMPLE = 2000
"""The transitions that are looked at to tell whether rewards are sparse, which bounds the cost."""
PLATEAU = 0.2
"""Rewards are sparse if this share of the steps that fall short of the best earn the very same."""
UNSETTLED, FAR_END = 0.5, 3
"""Plans are too short if half of an episode's did not reach the best reward. Only those count that
had 3 times their length still to go."""
LEAPS, STAGES = 5, 50
"""A plan is as long as 5 leaps, and the value looks at most 50 leaps ahead."""
ANCHORS, FINEST, VALUE_LENGTH = 600, 0.05, 3.0
"""The most anchors, their least distance in spreads, and the length-scale in their distances."""
SHORTEST = 1.0
"""The least length-scale, in spreads. With less, V has gaps between the paths of anchors."""
MOST_LEAPS = 15_000
"""From all anchors with all actions, which bounds the memory where those are many."""
RADIUS = 10.0
"""Of the ball, in norms of a constant as large as V's box. Sound values have stayed under 4."""
VISITS, VISIT_RIDGE = 256, 0.02
"""Of the GP on the states visited, whose std is the bonus: its most points, and its ridge."""
VALUE_BONUS, HOPEFUL_BONUS = (0.3, 0.5), (30.0, 1.5)
"""The factors on beta and on that GP's length-scale. The second pair holds until a goal shows:
the bonus must then outweigh any step's cost, and keep growing far from the data."""
BROAD = 4.0
"""V learns the power of a fading reward at which most states earn over exp(-4) of the best. The
anchors would miss a narrow peak."""
IMPATIENCE = 0.98
"""A gain counts so much a leap later, lest a goal that pays at any time be put off for ever."""
ROUNDS, WALKERS, WALK = 2, 40, 15
"""The anchors follow the greedy policy twice, along 40 paths of 15 leaps through the model."""
VALUE_STEPS = 50
"""The fewest steps of data for a value. A model of fewer is wrong over so many leaps."""
