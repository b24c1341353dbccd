# @package _global_
# paper_double_well with no shortcut: one StageGP for each stage, asked through gp(x), and the
# cvxpylayers layer for every projection.
defaults: [paper_double_well, _self_]

agent:
  model: reference
  projection: {solver: cvxpylayers}
