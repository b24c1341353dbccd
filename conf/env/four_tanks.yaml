id: kgp_rl/FourTanks-v0
