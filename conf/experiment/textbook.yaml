# @package _global_
# Nothing of the untuned recipe: for kovi and novi, [Y] algorithms 2 and 3 as printed.
# It is a base to set a task's own length-scale, ridge and beta on. With these, all 1, an untried
# action looks worse than a tried one, and on the double-well it is no better than random.
defaults:
  - override /beta: constant
  - _self_

env: {max_reward: 1.0, min_value: 0.0}  # 0 <= V <= H - h + 1
kernel: {lengthscale: 1.0}
agent:
  textbook: true
  ridge: 1.0
  pooled: false
  prior_mean: zero
  probe: false
  refresh: false
  repeat: 1
  lookahead: null
  impatience: 0.0
  action_sharing: 0.0
  learn_hyperparameters: false
  model: exact
  network: {input_scale: 1.0, output_scale: 1.0}
  projection: {anchors: observed}
