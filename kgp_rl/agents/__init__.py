"""Act, observe and plan; the choice of a learner; the frozen policy."""
