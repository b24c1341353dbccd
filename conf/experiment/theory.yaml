# @package _global_
# [P] section 4 where its assumptions hold: the MDP's own kernel, and its true U in beta.
defaults:
  - textbook
  - override /env: kernel_mdp
  - override /kernel: matern32
  - override /beta: cme
  - _self_

diagnostics: true
kernel: {lengthscale: 0.5}
beta: {embedding_norm: null}
agent:
  reward: known
  projection: {radius: 10.0, anchors: grid, max_anchors: 16}
