id: kgp_rl/Room-v0
