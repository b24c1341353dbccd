"""Plumbing, with nothing of control: options, torch's modes, threads, memory, plots and copies."""
