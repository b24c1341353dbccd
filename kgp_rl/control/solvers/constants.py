"""The numbers that steer the solvers, each with its reason."""

LIMIT_PENALTY, SEARCH_PENALTY = 1e4, 1e3
"""For SQP and for iLQR: the weight on the square of a shortfall, in spreads of the rewards."""
SQP_ITERATIONS, CONVERGED = 5, 1e-3
"""For a first plan or a cost that is not quadratic: the most, and the change of the first code
under which they stop."""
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
