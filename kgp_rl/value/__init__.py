"""The papers' family of learners: optimistic value iteration and its parts.

[P] is the KOVI-Proj paper and [Y] is Yang et al., as in docs/algorithms.md. To follow one plan,
start with `backward.py`, which is the papers' algorithm. Then read what it calls:

1. `surrogates/kernel.py` is the GP regression, whose solve is `gp/posterior.py: ExactPosterior`.
2. `value_steps.py` has the projection, whose solve is `projection/span.py: AnchorSpan.project`.

And what prepares it:

3. `planner.py` sets up each stage: its prior mean, its beta, its box and its ball.
4. `regressions.py` keeps each stage's factor and anchors up to date with the data.

`learner.py` says when to plan, `actor.py` acts on a plan, and `controller.py` freezes one.
`box/` does all that over a whole box of actions, in the place of a grid.
A *decision* is one choice of an action, which is then repeated for `repeat` raw steps.
"""
