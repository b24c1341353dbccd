"""When a model is fitted again. Each fit waits until the data have grown by a factor, which keeps
the cost per step bounded.

In each function, `size` is the number of raw steps now, and `last` the number at the last such fit.
"""

POSTERIOR_GROWTH = 1.1
"""New rows enter a posterior often, since that costs little beside fitting hyperparameters."""
SURPRISED_GROWTH = 1.02
"""They enter sooner after a large innovation, since the plant is then where the model is wrong."""
HYPERPARAMETER_GROWTH = 1.3
"""Few rows fix the hyperparameters poorly, so those are fitted often at first."""
LARGE_DATA = 200
"""From so many rows on, more of them change the hyperparameters little."""
LARGE_HYPERPARAMETER_GROWTH = 2.0
"""So the hyperparameters then wait until the data have doubled."""
REVIEW_GROWTH = 1.5
"""For the two costliest jobs: choosing the history, and a whole update in an endless task."""
LONGEST_WAIT = 1000
"""An endless task gets an update after so many steps at the latest, as its plant may drift."""
SHORTEST_WAIT = 10
"""A fit in the background waits for so many new steps, as fewer are not worth sending to it."""


def posterior_is_due(size: int, last: int, *, surprised: bool = False) -> bool:
    return size >= last * (SURPRISED_GROWTH if surprised else POSTERIOR_GROWTH)


def hyperparameters_are_due(size: int, last: int) -> bool:
    growth = HYPERPARAMETER_GROWTH if last < LARGE_DATA else LARGE_HYPERPARAMETER_GROWTH
    return size >= last * growth


def choice_is_due(size: int, last: int) -> bool:
    """Of `auto`'s choice between its learners, within an episode. A new fit may have changed it."""
    return size >= last * HYPERPARAMETER_GROWTH


def history_is_due(size: int, last: int) -> bool:
    return size > last * REVIEW_GROWTH


def endless_update_is_due(size: int, last: int) -> bool:
    """A task without a horizon has no episodes between which the learner could be updated."""
    return size > min(last * REVIEW_GROWTH, last + LONGEST_WAIT)


def background_fit_is_due(size: int, last: int) -> bool:
    """The same with a deadline. That fit costs the control loop nothing, so it comes sooner."""
    new = size - last
    return new >= LONGEST_WAIT or (new >= SHORTEST_WAIT and posterior_is_due(size, last))
