"""KOVI-Proj over a whole box of actions, with a kernel on the next states that they predict.

[P] reads its regression as a conditional mean embedding: Q depends on a state and an action through
the next state. So here two pairs are alike if a model says that they lead to the same place, and a
transition informs every action that does. The pass is still `value/backward.py`.

1. `step.py` predicts a step's next state and its reward, with the GP and the trend of `model/`.
2. `regulator.py` guesses how good a state is, and `outcomes.py` gathers both for the GP to read.
3. `kernel.py` is the kernel on those outcomes, and fits its hyperparameters.
4. `surrogate.py` is the GP of Q, and `search.py` maximises it over the box.
5. `planner.py` sets up the stages, and `learner.py` and `controller.py` act on them.
"""
