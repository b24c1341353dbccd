"""Plumbing that knows nothing of control: options, torch's modes, threads, memory and plots."""
