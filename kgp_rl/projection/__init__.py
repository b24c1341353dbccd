"""The least-squares projection onto an RKHS ball and a box."""
