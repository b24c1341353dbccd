"""The numbers that steer the safety, each with its reason."""

BASELINE_STEPS, TO_LEARN_REWARD = 50, 3
"""The baseline acts alone for so many steps, or one horizon. A model of fewer is too sure. A
learned reward needs 3 times as many, since within one episode its inputs move together."""
ERRORS, DOUBTS = (0.5, 0.7), (0.25, 0.5)
"""A plan acts alone if held-out free runs miss by under half the spread, and each action's effect
is known to a quarter, which feedback copes with. From the second numbers on, the reference does."""
MINOR = 0.3
"""An effect is judged as if it were at least this share of the largest action's."""
SMALL_MOVE, PROBE = 0.2, 0.1
"""In codes: the move whose effect the data must show, which is a tenth of the range, and how far a
learning agent may leave the reference while they do not."""
LEARNING_REACH, REACH, GUARDED_REACH = 1.0, 2.0, 5.0
"""Plans pass the range of the actions tried by so many times its width: while they learn within
limits, otherwise, and with a reference to hand back to."""
UNTRUSTED_REACH = (1.0, 0.1)
"""The same without trust, at the two ERRORS. A wrong model must not widen the range as it roams."""
KNOWN = (0.5, 3.0)
"""The reference acts where a step's std, beyond the noise, is over so many usual changes of state.
A frozen plan could stay at a wrong bound for good. The second is for an agent that learns there,
and for limits, which the reference does not know."""
LONG_DEAD_TIME = 12
"""Without trust, a limit that so many steps would reach hands back. With no reference, the action
goes back for as long to where the episode began. After that the plan is the better guess."""
PID_AS_GOOD, PID_EXACT, LOG_UNEXPLAINED = 1.5, 0.05, 0.5
"""The simplest PID within 1.5 of the best miss is taken. A GP joins it if it leaves 5% of the
actions' spread. If both leave half, the log has no controller to stay near."""
BY_HAND = 0.8
"""Nor has it one if this share of its steps hold, and a PID leaves as much of the moves."""
FADING = 0.8
"""What is left, a step later, of the offset with which a reference takes over."""
OUTAGE = 10
"""The steps for which a missing reading is predicted. After them the action is held."""
OUTLIER_STDS, JUMP, FAR = 10.0, 2.0, 10.0
"""A reading is wild if it misses by 10 predicted stds, and by twice both its spread and its largest
change so far. Without a prediction, it must pass the data by 10 times their size."""
STUCK, OWED = 5, 4.0
"""A sensor is stuck if it repeats itself 5 times, while the model expects it to move by 4 times its
noise and its resolution."""
NOISY, ABRUPT = 0.05, 0.01
"""Or if it is noisy, by this share of its usual change, and stops after a change of over this share
of its noise. A plant without noise comes to rest by ever smaller steps."""
TIGHTENING, BUFFER = 2.0, 0.03
"""Plans keep from a limit by 2 stds of a free run to the end of the REACTION, plus this share of
the states' spread."""
REACTION = 5
"""The steps after the dead time for which errors add up before feedback undoes them."""
