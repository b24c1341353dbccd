id: kgp_rl/Reactor-v0
