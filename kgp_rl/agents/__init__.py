"""Act, observe and plan; the transitions; the frozen policy."""
