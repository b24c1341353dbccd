"""What every learner shares: spaces, transitions, options, files, and the Learner itself."""
