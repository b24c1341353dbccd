id: kgp_rl/Zones-v0
