"""Oracles, regret and checks of the theory."""
