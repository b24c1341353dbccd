"""The built-in environments draw nothing."""

import gymnasium

from kgp_rl.errors import InputError


class RenderModeError(InputError, TypeError):
    """Stable-Baselines3 asks every environment to render, and asks again without on a TypeError."""


class Unrendered(gymnasium.Env):
    def __init__(self, render_mode: None = None) -> None:
        if render_mode is not None:
            name = type(self).__name__
            raise RenderModeError(f"{name} cannot be rendered. Leave out render_mode.")
