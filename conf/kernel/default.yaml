# The agent's own: linear for lsvi_ucb, delta for ucbvi, and matern32 for the others.
defaults: [/schema/kernel@_here_, _self_]
