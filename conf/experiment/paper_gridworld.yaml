# @package _global_
# [P] section 10, on the 5 x 5 grid with H = 10 that its table implies.
defaults:
  - textbook
  - override /env: gridworld
  - override /kernel: rbf
  - override /beta: log
  - _self_

kernel: {lengthscale: 0.35}
agent:
  ridge: 1e-2
  reward: known
  projection: {radius: 4.0, anchors: grid, max_anchors: 25}
