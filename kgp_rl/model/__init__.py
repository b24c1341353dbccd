"""The GP of the plant: its kernels, its fit, its estimator and its validation. It knows no cost."""
