"""The numbers of the safety layer that several modules read, each with its reason.

A *control* is a normalised action, whose range is [-1, 1].
"""

SMALL_MOVE = 0.2
"""The change of a control whose effect the data must show. It is a tenth of the range."""
PROBE = 0.1
"""How far a learning agent's control may leave the fallback controller's while its effect is
unknown. Such moves provide the data that show the effect."""

REACH = 2.0
"""Plans may exceed the range of the actions tried by this many times its width, so that one small
step in the data does not lead to full power at once."""

LONG_DEAD_TIME = 12
"""The steps of dead time to allow for while the model is not trusted. If the present motion would
reach a limit within them, the fallback controller acts. Without one, the episode's first action is
applied for as many steps, after which the plan is the better guess."""
REACTION = 5
"""The steps after the dead time for which errors add up before feedback undoes them."""
FADING = 0.8
"""A fallback controller takes over without a bump, by an offset that shrinks by this factor in each
step."""

TIGHTENING = 2.0
"""Plans keep this many stds away from a limit, which covers 95% of the model's errors. The std is
that of a free run over the dead time and the REACTION."""
BUFFER = 0.03
"""They also keep this share of the states' spread away, since a model of exact data has no std."""
