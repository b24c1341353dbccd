id: kgp_rl/SwingUp-v0
