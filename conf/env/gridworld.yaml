id: kgp_rl/GridWorld-v0
kwargs: {size: 5, slip: 0.1}
