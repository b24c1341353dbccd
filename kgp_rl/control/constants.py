"""The numbers that several parts of `gp_mpc` share. The others stand beside their one use.

All were chosen on the tasks of docs/results.md, apart from the held-out ones. Inputs and outputs
are standardised, so none has a unit.
"""

FIRST_FIT = 10
"""Steps of random actions before the first model. Fewer do not show what an action does."""
MEMORY = 1200
"""The most rows behind a posterior, which bounds the cost of a fit."""
MAX_DEPTH = 30
"""Decisions in a plan. A longer plan costs more than repeating each action for longer."""
LONGEST_HISTORY = 15
"""That is chosen, apart from one that carries an input through a long dead time."""
SAMPLE = 2000
"""The most transitions that are looked at to judge the rewards, which bounds the cost of that."""
PLATEAU = 0.2
"""Rewards have a plateau if this share of the steps that fall short of the best earn the same."""
