"""Finding the user's modules that a run's options name."""

import dataclasses
import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.machinery import PathFinder

from kgp_rl.core.task import FUNCTIONS
from kgp_rl.runs.config import RunConfig, flatten

log = logging.getLogger("kgp_rl")


@contextmanager
def importing_for(config: RunConfig, started_in: str) -> Iterator[None]:
    """Look first where the run started. The current folder comes last, for a run that has moved."""
    here = os.getcwd()
    sys.path.insert(0, started_in)
    sys.path.append(here)
    try:
        for name in _named(config) if here != started_in else ():
            found, local = (PathFinder.find_spec(name, path) for path in (None, [here]))
            if found and local and local.origin and found.origin == local.origin:
                log.warning("%s is not in %s, so %s is used.", name, started_in, local.origin)
        yield
    finally:
        with suppress(ValueError):
            sys.path.remove(started_in)
            del sys.path[~sys.path[::-1].index(here)]


def _named(config: RunConfig) -> set[str]:
    options = flatten(dataclasses.asdict(config))
    names = [value for key, value in options.items() if key.endswith("_target_")]
    names += [getattr(config.env, key) for key in FUNCTIONS]
    names += [config.env.id] * (":" in (config.env.id or ""))
    return {str(name).replace(":", ".").split(".")[0] for name in names if name}
