"""The loop, the run folder, TensorBoard and reports."""
