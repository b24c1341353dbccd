# The options of a run. After kgp_rl.register_configs(), your own config can list this one.
defaults:
  - schema/run@_here_
  - env: double_well
  - agent: kovi_proj
  - kernel: default
  - value_kernel: default
  - beta: scaled
  - experiment: null
