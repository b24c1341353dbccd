id: kgp_rl/SlowHeater-v0
