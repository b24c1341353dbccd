"""The numbers by which `auto` reads the evidence, each with its reason."""

UNEXPLAINED = 0.5
"""A model predicts badly if it misses by more than this share of the spread of the states."""
SPARSE_NOISE = 0.07
"""Plans follow the model's mean. So they hit a sparse reward only if the median miss is under
this share of its usual change."""
