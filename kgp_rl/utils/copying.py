"""Copying a callable together with its memory, which `copy.deepcopy` does not do for functions."""

import copy
import functools
import io
import pickle
import types
import weakref
from typing import Any

import cloudpickle
from gymnasium import Env

SHARED = (types.ModuleType, Env, type, types.CodeType, weakref.ref)
"""The copy reads the same plant as the original, and runs the same modules and classes."""


def copy_with_memory(function: Any) -> Any:
    """A copy of a callable, with copies of its attributes, closures, defaults and globals.

    Helper functions are copied too, unless they can be imported from another module. An object
    that has a `__deepcopy__` is copied by that.
    """
    file = io.BytesIO()
    pickler = _Pickler(file, function)
    pickler.dump(function)
    file.seek(0)
    return _Unpickler(file, pickler.ready).load()


class _Pickler(cloudpickle.Pickler):
    def __init__(self, file: io.BytesIO, function: Any) -> None:
        super().__init__(file)
        while isinstance(function, functools.partial):
            function = function.func
        self._own_globals = function.__globals__ if type(function) is types.FunctionType else None
        self._cells: dict[int, types.CellType] = {}
        self._memo: dict[int, Any] = {}
        """That of `deepcopy`. It keeps the originals alive, so no other object takes their ids."""
        self.ready: dict[int, Any] = {}
        """What the copy gets in place of each object that is not pickled, by that object's id."""

    def persistent_id(self, value: Any) -> int | None:
        if isinstance(value, SHARED):
            self.ready[id(value)] = value
        elif isinstance(value, types.MethodType):  # its code belongs to the class, which is shared
            self.ready[id(value.__func__)] = value.__func__
        elif hasattr(type(value), "__deepcopy__"):
            self.ready[id(value)] = copy.deepcopy(value, self._memo)
        return id(value) if id(value) in self.ready else None

    def reducer_override(self, value: Any) -> Any:
        if type(value) is not types.FunctionType:
            return super().reducer_override(value)
        foreign = value.__globals__ is not self._own_globals
        if foreign and super().reducer_override(value) is NotImplemented:
            return NotImplemented  # it is pickled by its name
        # cloudpickle gives each function new cells, which would part two that share a `nonlocal`.
        make, arguments, *state = self._dynamic_function_reduce(value)
        closure = value.__closure__ or ()
        cells = tuple(self._cells.setdefault(id(cell), types.CellType()) for cell in closure)
        return make, (*arguments[:-1], cells), *state


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: io.BytesIO, ready: dict[int, Any]) -> None:
        super().__init__(file)
        self._ready = ready

    def persistent_load(self, key: int) -> Any:
        return self._ready[key]
