"""The papers' family of learners: optimistic value iteration and its parts.

[P] is the KOVI-Proj paper and [Y] is Yang et al., as in docs/algorithms.md. To follow one plan,
read these files in order:

1. `planner.py` sets up each stage: its prior mean, its beta and the range of its values.
2. `regressions.py` keeps each stage's regression up to date with the data.
3. `backward.py` solves the stages, from the last to the first.
4. `surrogates/kernel.py` is the GP regression that it calls.

`learner.py` says when to plan, `actor.py` acts on a plan, and `controller.py` freezes one.
A *decision* is one choice of an action, which is then repeated for `repeat` raw steps.
"""
