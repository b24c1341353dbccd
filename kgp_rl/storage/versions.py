"""The version that every file carries. Importing this does not import torch."""

from collections.abc import Callable, Mapping
from typing import Any

from kgp_rl.errors import InputError, NewerFormatError
from kgp_rl.storage.atomic import PathLike

FORMAT_VERSION = 6

Content = dict[str, Any]
Steps = Mapping[int, Callable[[Content], Content]]
"""For each format after which a kind of file changed, the function that gives the next format."""


def check_version(content: Any, path: PathLike) -> None:
    version = content.get("format_version") if isinstance(content, dict) else None
    if type(version) is not int or version < 1:
        raise InputError(f"{path} is damaged, or not from kgp-rl: it has no format_version.")
    if version > FORMAT_VERSION:
        raise NewerFormatError(
            f"{path} has format_version {version}, and this release reads up to {FORMAT_VERSION}. "
            "Upgrade kgp-rl."
        )


def upgraded(content: Content, steps: Steps) -> Content:
    """The content of a file in today's format, after each step from its own format on."""
    for version in range(content["format_version"], FORMAT_VERSION):
        if version in steps:
            content = steps[version](content)
    return content | {"format_version": FORMAT_VERSION}
