"""From a path, a file object or a table to lines of CSV, or to named arrays."""

import io
import os
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from kgp_rl.errors import InputError
from kgp_rl.logs.config import LogConfig

ARCHIVE = b"PK\x03\x04"
"""How an .xlsx or an .npz file starts. A run's copy of its log has no suffix to tell by."""


@dataclass
class Text:
    """A log as CSV, which can be read more than once. `name` is for messages."""

    name: str
    utf8: bytes

    def lines(self) -> io.TextIOWrapper:
        return io.TextIOWrapper(io.BytesIO(self.utf8), "utf-8-sig", newline="")


@dataclass
class Arrays:
    """A dict of arrays, or the content of an .npz file."""

    name: str
    by_name: Mapping[str, Any]

    def as_text(self) -> Text:
        """Each array is a column."""
        import pandas as pd

        try:
            return Text(self.name, pd.DataFrame(dict(self.by_name)).to_csv(index=False).encode())
        except ValueError as error:
            raise InputError(f"{self.name} does not hold the columns of a table: {error}") from None


def text_of(source: Any, config: LogConfig) -> Text:
    content = content_of(source, config)
    return content.as_text() if isinstance(content, Arrays) else content


def content_of(source: Any, config: LogConfig) -> Text | Arrays:
    if hasattr(source, "to_csv"):
        return Text("The DataFrame", source.to_csv(index=False).encode())
    if isinstance(source, Mapping):
        return Arrays("The dict", source)
    content: Any
    if isinstance(source, str | os.PathLike):
        name = str(source)
        content = Path(source).read_bytes()
    elif hasattr(source, "read"):
        name = str(getattr(source, "name", "The log"))
        content = source.read()
    else:
        kind = type(source).__name__
        raise InputError(f"A log is a path, a file object, a DataFrame or a dict, not a {kind}.")
    if isinstance(content, bytes):
        if content.startswith(ARCHIVE) and (arrays := _npz(content, name)):
            return Arrays(name, arrays)
        decode = _sheet if content.startswith(ARCHIVE) else _decoded
        content = decode(content, name, config)
    return Text(name, content.encode())


def _npz(content: bytes, name: str) -> dict[str, Any] | None:
    """None if the archive holds other files than arrays, as a workbook does."""
    try:
        files = zipfile.ZipFile(io.BytesIO(content)).namelist()
        if not all(file.endswith(".npy") for file in files):
            return None
        return dict(np.load(io.BytesIO(content), allow_pickle=False))
    except zipfile.BadZipFile as error:
        raise InputError(f"{name} is a damaged .npz or .xlsx: {error}. Save it again.") from None
    except ValueError:
        raise InputError(f"{name} holds Python objects. Save only arrays of numbers.") from None


def _decoded(content: bytes, name: str, config: LogConfig) -> str:
    try:
        return content.decode(config.encoding or "utf-8")
    except LookupError:
        raise InputError(f"There is no encoding {config.encoding}. Try cp1252 or utf-16.") from None
    except UnicodeError:
        raise InputError(
            f"{name} is not in {config.encoding or 'UTF-8'}. Save it as CSV in UTF-8, or name its "
            "encoding, such as encoding='cp1252' (log.encoding)."
        ) from None


def _sheet(content: bytes, name: str, config: LogConfig) -> str:
    import pandas as pd

    try:
        table = pd.read_excel(
            io.BytesIO(content), config.sheet or 0, header=None, dtype=object, engine="openpyxl"
        )
    except ImportError:
        raise InputError("Reading .xlsx needs an extra: pip install 'kgp-rl[xlsx]'.") from None
    except Exception as error:  # a damaged workbook shows as almost any error of its reader
        raise InputError(f"{name} cannot be read as .xlsx: {error}") from None
    return table.to_csv(index=False, header=False)
