"""Keeping NumPy's threads out of torch's way."""

import functools
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from threadpoolctl import ThreadpoolController


def single_threaded_numpy() -> AbstractContextManager[Any]:
    """Idle threads spin, so code that alternates between the two would run at half speed."""
    if all(library.num_threads == 1 for library in _openblas().lib_controllers):
        return nullcontext()
    return _openblas().limit(limits=1)


@functools.cache
def _openblas() -> ThreadpoolController:
    return ThreadpoolController().select(internal_api="openblas")
