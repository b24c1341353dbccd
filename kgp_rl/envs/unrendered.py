"""The built-in environments draw nothing."""

import gymnasium

from kgp_rl.errors import InputError


class Unrendered(gymnasium.Env):
    def __init__(self, render_mode: None = None) -> None:
        if render_mode is not None:
            raise InputError(f"{type(self).__name__} cannot be rendered. Leave out render_mode.")
