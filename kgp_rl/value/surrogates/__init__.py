"""The regressions that stand for a stage's Q. Each is one subclass of `base.Surrogate`."""
