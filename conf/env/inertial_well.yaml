id: kgp_rl/InertialWell-v0
