"""The stored form of one dataclass."""

from functools import cached_property
from pkgutil import resolve_name
from typing import Any


class Record:
    """A file holds the object as a dictionary with its `type` and the `keys`.

    Released keys never change. If a field is renamed, `fields` maps its key to the new name.
    """

    def __init__(self, path: str, keys: str, **fields: str) -> None:
        self.path = f"kgp_rl.{path}"
        """Of the class. It is imported when a file needs it."""
        self.fields = {key: fields.get(key, key) for key in keys.split()}

    def parts_of(self, value: Any) -> dict[str, Any]:
        return {key: getattr(value, field) for key, field in self.fields.items()}

    def build(self, parts: dict[str, Any]) -> Any:
        """A key that the file lacks gets its field's default."""
        return self._class(**{self.fields[key]: part for key, part in parts.items()})

    @cached_property
    def _class(self) -> Any:
        return resolve_name(self.path)
