# @package _global_
# Both of a column's purities follow their set-points, with the feed known.
defaults: [override /env: column, override /agent: auto, _self_]

episodes: 4
agent: {move_penalty: 2.0}
env:
  reference_return: 0  # perfect tracking, so the regret is the cost
  tracking: {sensors: [0, 1], setpoints: [2, 3]}
  exogenous: [2, 3, 4]
