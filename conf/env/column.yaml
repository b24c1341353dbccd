id: kgp_rl/Column-v0
