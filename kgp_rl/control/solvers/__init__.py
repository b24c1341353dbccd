"""The two solvers of a `Problem`: a global search by iLQR, and SQP for hard limits."""
