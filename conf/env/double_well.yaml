id: kgp_rl/DoubleWell-v0
