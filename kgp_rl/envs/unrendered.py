"""The built-in environments draw nothing."""

import gymnasium

from kgp_rl.errors import InputError


class RenderModeError(InputError, TypeError):
    """It is a TypeError so that Stable-Baselines3 tries again without a render mode."""


class Unrendered(gymnasium.Env):
    """An environment that accepts only `render_mode=None`."""

    def __init__(self, render_mode: None = None) -> None:
        if render_mode is not None:
            name = type(self).__name__
            raise RenderModeError(f"{name} cannot be rendered. Leave out render_mode.")
