"""Naming groups of runs by what sets each apart."""

from dataclasses import asdict
from typing import Any

from kgp_rl.runs.config import CHOICES, GROUPS, EnvConfig
from kgp_rl.runs.unused import untouched
from kgp_rl.utils.options import flatten

Options = dict[str, Any]
"""Under dotted keys."""


def labels(settings: list[Options]) -> list[str]:
    """For each of the `settings`, the words that set it apart from the others.

    An option that merely follows from a choice, as the default scale of a schedule does, is left
    out. So is one that the other settings have no use for.
    """
    return [
        as_words({key: value for key, value in own.items() if _sets_apart(key, own, settings)})
        for own in settings
    ]


def as_words(options: Options) -> str:
    """The options as on a command line, with the choice of each group before its options."""
    words: dict[str, list[str]] = {}
    for key, value in options.items():
        group, _, inner = key.partition(".")
        if group in GROUPS and inner in CHOICES:
            words.setdefault(group, []).insert(0, f"{group}={value or 'default'}")
        else:
            words.setdefault(group, []).append(f"{key}={value}")
    return " ".join(word for own in words.values() for word in own)


def _sets_apart(key: str, own: Options, settings: list[Options]) -> bool:
    group, _, inner = key.partition(".")
    choice = _choice(group, own)
    if inner in CHOICES:
        return any(_choice(group, other) not in ({}, choice) for other in settings)
    value = own[key]
    alike = [other for other in settings if _choice(group, other) == choice]
    if any(other.get(key, value) != value for other in alike):
        return True
    defaults = _defaults(group, choice)
    if inner not in defaults:  # an argument of the user's own class or environment
        return any(key not in other for other in alike)
    return value != defaults[inner] and any(other.get(key, value) != value for other in settings)


def _choice(group: str, options: Options) -> Options:
    """It is empty for an option of the run itself, and for a group that has been left out."""
    return {name: options[f"{group}.{name}"] for name in CHOICES if f"{group}.{name}" in options}


def _defaults(group: str, choice: Options) -> Options:
    if group == "env":
        return flatten(asdict(EnvConfig()))
    return flatten(untouched(group, choice)) if group in GROUPS else {}
