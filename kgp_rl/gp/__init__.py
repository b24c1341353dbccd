"""Gaussian processes: kernels, the posterior, the GPyTorch models and beta schedules."""
