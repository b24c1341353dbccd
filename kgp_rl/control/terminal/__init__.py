"""The value of what follows a plan."""
