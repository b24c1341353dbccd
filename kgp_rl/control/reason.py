"""Why `auto` lets one of its two learners act."""

from enum import IntEnum


class Reason(IntEnum):
    """The numbers are the column `reason` of `episodes.csv`."""

    TOO_FEW_STEPS = 0
    STATES = 1
    SPARSE = 2
    POOR_MODEL = 3
    ACTIONS = 4
    SURVIVAL = 5
    SLOPE = 6
    TASK = 7
    VALUE = 8

    @property
    def mpc(self) -> bool:
        """Whether it is a reason for `gp_mpc`, and not for KOVI-Proj."""
        return self >= Reason.ACTIONS

    @property
    def cause(self) -> str:
        return _CAUSES[self]

    @property
    def sentence(self) -> str:
        return f"{'gp_mpc' if self.mpc else 'kovi_proj'} is acting: {self.cause}."


_CAUSES = {
    Reason.TOO_FEW_STEPS: "there are too few steps to judge a model of the plant",
    Reason.STATES: "the states hold categories, or too many numbers, for a model of the plant",
    Reason.SPARSE: "the rewards are sparse, and the model is too rough to plan a way to them",
    Reason.POOR_MODEL: "the model of the plant predicts badly",
    Reason.ACTIONS: "there are too many actions, or steps in an episode, for KOVI-Proj",
    Reason.SURVIVAL: "the model predicts well, and the task is to keep the episode from ending",
    Reason.SLOPE: "the model predicts well, and the rewards have a slope to follow",
    Reason.TASK: "only a model of the plant can use what has been declared",
    Reason.VALUE: "the rewards are sparse, and the model predicts well",
}
