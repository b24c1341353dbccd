# @package _global_
# A room's temperature follows its set-point, with the weather known.
defaults: [override /env: room, override /agent: auto, _self_]

episodes: 4
agent: {move_penalty: 0.02}
env:
  reference_return: 0  # perfect tracking, so the regret is the cost
  tracking: {sensors: [0], setpoints: [1]}
  exogenous: [1, 2]
