# @package _global_
# A crane's trolley follows its set-point, within limits on the sway and on each change of speed.
defaults: [override /env: crane, override /agent: auto, _self_]

episodes: 4
agent: {move_penalty: 0.5}
env:
  reference_return: 0  # perfect tracking, so the regret is the cost
  tracking: {sensors: [0], setpoints: [2]}
  exogenous: [2]
  limits: {1: [-0.06, 0.06]}
  rates: [0.25]
