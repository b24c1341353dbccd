id: kgp_rl/KernelMDP-v0
kwargs: {seed: 0, size: 4, actions: 3, stage_dependent: false}
