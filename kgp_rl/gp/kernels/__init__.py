"""GPyTorch kernels, and their fast evaluation."""
