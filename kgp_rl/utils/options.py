"""Building option dataclasses from plain data, with short errors."""

import dataclasses
import difflib
import math
import numbers
import types
import typing
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, TypeVar

from kgp_rl.errors import InputError

T = TypeVar("T")


class Unused(NamedTuple):
    """An option that has been set, and could have no effect."""

    key: str
    reason: str
    causes: str = "agent"
    """The options or groups, separated by spaces, with other values of which it could have one."""

    def refusal(self) -> InputError:
        return InputError(f"Leave out {self.key}. It would have no effect, since {self.reason}.")


def option(
    default: Any,
    *,
    above: float | None = None,
    least: float | None = None,
    below: float | None = None,
    choices: Iterable[str] | None = None,
) -> Any:
    """A dataclass field with the limits that `build` enforces."""
    limits = {"above": above, "least": least, "below": below, "choices": choices}
    return dataclasses.field(default=default, metadata=limits)


def build(cls: type[T], values: Mapping[str, Any], prefix: str = "") -> T:
    """Make `cls` from `values`, checking keys, types and limits. `prefix` goes before keys."""
    if not isinstance(values, Mapping):
        raise InputError(f"{prefix[:-1]} must be a mapping of options, not {values!r}.")
    fields = {f.name: f for f in dataclasses.fields(typing.cast(Any, cls))}
    checked = {}
    for key, value in values.items():
        if key not in fields:
            close = difflib.get_close_matches(str(key), list(fields), n=1)
            hint = f"Did you mean {prefix}{close[0]}?" if close else f"Known: {', '.join(fields)}."
            raise InputError(f"Unknown option {prefix}{key}. {hint}")
        checked[key] = check(prefix + key, value, fields[key].type, **fields[key].metadata)
    return cls(**checked)


def changed_options(options: Any, prefix: str, default: Any = None) -> list[str]:
    """The dotted keys at which a dataclass differs from `default`, or else from its defaults."""
    changed = []
    for key, usual in vars(default or type(options)()).items():
        value = getattr(options, key)
        if dataclasses.is_dataclass(usual):
            changed += changed_options(value, f"{prefix}{key}.", usual)
        elif value != usual:
            changed.append(prefix + key)
    return changed


def flatten(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested options under dotted keys."""
    flat: dict[str, Any] = {}
    for key, value in values.items():
        if isinstance(value, Mapping):
            flat |= flatten(value, f"{prefix}{key}.")
        else:
            flat[f"{prefix}{key}"] = value
    return flat


def is_within(key: str, group: str) -> bool:
    """Whether a dotted `key` is `group` itself, or one of the options under it."""
    return f"{key}.".startswith(f"{group}.")


def numbers_of(key: str, values: Any, kind: type, **limits: Any) -> list[Any]:
    """A checked list, from a number or from any sequence of them."""
    values = values.tolist() if hasattr(values, "tolist") else values
    listed = isinstance(values, Iterable) and not isinstance(values, str | Mapping)
    return [check(key, value, kind, **limits) for value in (values if listed else [values])]


def check(
    key: str,
    value: Any,
    kind: Any,
    *,
    above: float | None = None,
    least: float | None = None,
    below: float | None = None,
    choices: Iterable[str] | None = None,
) -> Any:
    """Return `value` as a `kind`, or raise an error that names `key`."""
    if isinstance(kind, types.UnionType):
        if value is None:
            return None
        kind = typing.get_args(kind)[0]
    if isinstance(kind, type) and dataclasses.is_dataclass(kind):
        return build(kind, value, key + ".")
    value = _of_kind(key, value, kind)
    if above is not None and value <= above:
        raise InputError(f"{key} must be above {above}, not {value}.")
    if least is not None and value < least:
        raise InputError(f"{key} must be at least {least}, not {value}.")
    if below is not None and value >= below:
        raise InputError(f"{key} must be below {below}, not {value}.")
    if choices is not None and value not in choices:
        raise InputError(f"{key} must be one of {', '.join(choices)}, not {value!r}.")
    return value


def _of_kind(key: str, value: Any, kind: Any) -> Any:
    """Numbers, strings and booleans are checked. A value of any other kind passes."""
    if kind in (int, float):
        number = numbers.Integral if kind is int else numbers.Real
        if isinstance(value, bool) or not isinstance(value, number) or not math.isfinite(value):
            noun = "whole" if kind is int else "finite"
            raise InputError(f"{key} must be a {noun} number, not {value!r}.")
        return kind(value)
    if kind in (str, bool) and not isinstance(value, kind):
        raise InputError(f"{key} must be a {kind.__name__}, not {value!r}.")
    return value
