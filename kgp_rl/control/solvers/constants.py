"""The numbers that several modules, or the exported C, share. The others stand beside their use."""

LIMIT_PENALTY = 1e4
"""SQP's weight on the square of a shortfall from a limit, in spreads of the rewards."""

SQP_ITERATIONS = 5
"""The most that SQP takes for a first plan, or for a cost that is not quadratic."""

CONVERGED = 1e-3
"""They stop once the first control changes by less."""

STEP_SIZES = (0.0, 1.0, 0.5, 0.2, 0.05)
"""Of both solvers' line search. The first keeps the plan as it is."""

MOST_MOVES = 30
"""Of each action in a plan, which bounds the cost of a long one. An unstable plant needs a move at
every step."""
