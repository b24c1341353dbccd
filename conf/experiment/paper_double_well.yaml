# @package _global_
# [P] section 9 and its appendix.
defaults:
  - textbook
  - override /env: double_well
  - override /kernel: rbf
  - override /beta: log
  - _self_

kernel: {lengthscale: 0.35}
value_kernel: {lengthscale: 0.6}
agent:
  ridge: 3e-4
  reward: known
  warm_start: 5
  plan_every: 3
  buffer: 120
  projection: {radius: 1.2, anchors: grid, max_anchors: 81}
