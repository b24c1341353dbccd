"""The episode loop, the run folder and TensorBoard."""
