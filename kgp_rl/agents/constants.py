"""The numbers by which `auto` reads the evidence, each with its reason."""

SAMPLE = 2000
"""The transitions that are looked at, which bounds the cost of a look."""
LEVELS, LEVEL_SHARE = 3, 0.3
"""Rewards are sparse if an action gets at most 3 different ones, and repeats seldom add one."""
USUAL_SHARE, STILL_USUAL_SHARE = 1 / 3, 0.1
"""They are also sparse if every step costs, and a third of them cost their action's least. They
stay so down to a tenth, since a change of learner within an episode ends KOVI-Proj's holds."""
UNEXPLAINED = 0.5
"""A model predicts badly if it misses by more than this share of the spread of the states."""
UNSETTLED, EPISODES = 0.5, 3
"""Plans are too short if, in 3 episodes in a row, half of them did not reach the best reward."""
GUIDE_GROWTH = 1.5
"""The value beyond the plans is costly, so it is planned again only when the data have grown so."""
