"""A planner outside Python."""
