"""What a controller means to do."""

from typing import NamedTuple

from kgp_rl.core.arrays import Array


class Plan(NamedTuple):
    """A row for each decision from now on, in the plant's units.

    Attributes:
        actions: (depth, actions). The first is the one that has just been returned.
        sensors: (depth, sensors): the readings that the model predicts after each of them. These
            are the observation's columns that are not exogenous.
        stds: those of the predictions, if the actions were applied without further feedback.
    """

    actions: Array
    sensors: Array
    stds: Array
