id: kgp_rl/Crane-v0
