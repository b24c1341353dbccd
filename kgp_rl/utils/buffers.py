"""Nested tensors as a module."""

from typing import Any

from torch import Tensor, nn


class Buffers(nn.Module):
    """A nested mapping whose tensors follow `.to` and appear in `state_dict`."""

    def __init__(self, content: dict[str, Any]) -> None:
        super().__init__()
        self._plain = {}
        for name, value in content.items():
            if isinstance(value, Tensor):
                self.register_buffer(name, value)
            elif isinstance(value, dict):
                self.add_module(name, Buffers(value))
            else:
                self._plain[name] = value

    def content(self) -> dict[str, Any]:
        children: Any = self._modules
        return self._plain | self._buffers | {k: part.content() for k, part in children.items()}
