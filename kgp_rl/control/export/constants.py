"""The numbers that steer the export, each with its reason."""

STUDENT_WIDTH, STUDENT_ITERATIONS = 48, 800
"""Neurons in each hidden layer, and iterations of L-BFGS after each round of rollouts."""
STUDENT_ROLLOUTS, STUDENT_TRIALS, STUDENT_STEPS = (60, 50, 40), 15, 20
"""Rollouts in each round, rollouts that measure how closely it follows, and their decisions."""
STUDENT_KICKS = 0.3
"""The share of settled decisions at which the action is disturbed, lest most lessons be at rest."""
