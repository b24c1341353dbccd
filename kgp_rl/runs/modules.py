"""Finding the user's modules that a run's options name."""

import dataclasses
import logging
import os
import pkgutil
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.machinery import PathFinder
from typing import Any

from kgp_rl.core.task import FUNCTIONS
from kgp_rl.errors import InputError
from kgp_rl.runs.folder import StoredRun
from kgp_rl.utils.options import flatten

log = logging.getLogger("kgp_rl")


def find_by_name(name: str, as_typed: str) -> Any:
    """The object that `module:name` stands for. An error quotes the option `as_typed`."""
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"Could not find {as_typed}: {error}. Give it as module:name.") from None


@contextmanager
def importing_for(run: StoredRun) -> Iterator[None]:
    """Look first where the run started. The current folder comes last, for a run that has moved."""
    here = os.getcwd()
    sys.path.insert(0, run.started_in)
    sys.path.append(here)
    try:
        if here != run.started_in:
            _name_modules_found_in(here, run)
        # An import may draw random numbers or set a seed, so it comes before the run's seeding.
        for name in _names(run):
            with suppress(Exception):  # making the part says what is wrong
                pkgutil.resolve_name(name)
        yield
    finally:
        with suppress(ValueError):  # the user's code may have changed the path
            sys.path.remove(run.started_in)
            from_the_end = sys.path[::-1].index(here)
            del sys.path[-1 - from_the_end]


def _names(run: StoredRun) -> list[str]:
    """Of the user's classes and functions, and of the environment's module."""
    options = flatten(dataclasses.asdict(run.config))
    names = [value for key, value in options.items() if key.endswith("_target_")]
    names += [options[f"env.{key}"] for key in FUNCTIONS]
    names.append(options["env.id"].rpartition(":")[0])
    return [str(name) for name in names if name]


def _name_modules_found_in(here: str, run: StoredRun) -> None:
    for module in {re.split("[.:]", name)[0] for name in _names(run)}:
        found = PathFinder.find_spec(module)
        local = PathFinder.find_spec(module, [here])
        if found and local and local.origin and found.origin == local.origin:
            log.warning("%s is not in %s, so %s is used.", module, run.started_in, local.origin)
