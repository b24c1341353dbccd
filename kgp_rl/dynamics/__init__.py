"""A GP model of the plant, and planning through it."""
