"""Limits, faults of sensors, the fallback controller, and the guard between it and a plan."""
