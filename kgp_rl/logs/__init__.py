"""Logged data: in the columns of `transitions.csv`, or as a historian exports it."""
