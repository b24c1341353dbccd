id: kgp_rl/Linear-v0
