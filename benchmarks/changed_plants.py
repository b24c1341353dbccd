"""Processes that differ from the ones that were logged."""

import numpy as np


def changed(kind, gain=1.0, delay=0, *, during=range(10**9), noise=1.0, load=1.0):
    """The process with its actuators' effect scaled about their rest, and delayed.

    That holds `during` those steps of each episode. `noise` and `load` scale the sensors' noise
    and the unmeasured disturbance throughout.
    """

    class Changed(kind):
        SENSOR_NOISE = tuple(noise * std for std in kind.SENSOR_NOISE)

        def schedule(self):
            *known, unmeasured = super().schedule()
            return [*known, load * unmeasured]

        def reset(self, **options):
            self.sent = [self.rest] * delay
            return super().reset(**options)

        def advance(self, state, action, inputs):
            self.sent.append(action)
            late = self.sent.pop(0)
            if self.steps in during:
                action = self.rest + gain * (np.asarray(late) - self.rest)
            return super().advance(state, action, inputs)

    return Changed()
