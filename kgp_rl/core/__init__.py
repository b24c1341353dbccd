"""The vocabulary: spaces, the task, transitions, `Learner` and `Controller`."""
