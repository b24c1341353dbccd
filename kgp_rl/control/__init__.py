"""Model-predictive control through a GP model of the plant."""
