# @package _global_
# [P] section 10 as printed. The goal is out of reach, so every policy has a regret of 0.
defaults: [paper_gridworld, _self_]

env:
  kwargs: {size: 9}
  horizon: 5
