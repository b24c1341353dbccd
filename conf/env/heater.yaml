id: kgp_rl/Heater-v0
