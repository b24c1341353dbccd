"""From a path or a file object to lines of CSV."""

import io
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kgp_rl.errors import InputError
from kgp_rl.logs.config import LogConfig

WORKBOOK = b"PK\x03\x04"
"""How an .xlsx file starts. A run's copy of its log has no suffix to tell by."""


@dataclass
class Text:
    """A log as CSV, which can be read more than once. `name` is for messages."""

    name: str
    utf8: bytes

    def lines(self) -> io.TextIOWrapper:
        return io.TextIOWrapper(io.BytesIO(self.utf8), "utf-8-sig", newline="")


def text_of(source: Any, config: LogConfig) -> Text:
    if hasattr(source, "to_csv"):
        return Text("The DataFrame", source.to_csv(index=False).encode())
    content: Any
    if isinstance(source, str | os.PathLike):
        name = str(source)
        content = Path(source).read_bytes()
    elif hasattr(source, "read"):
        name = str(getattr(source, "name", "The log"))
        content = source.read()
    else:
        kind = type(source).__name__
        raise InputError(f"A log is a path, a file object or a DataFrame, not a {kind}.")
    if isinstance(content, bytes):
        decode = _sheet if content.startswith(WORKBOOK) else _decoded
        content = decode(content, name, config)
    return Text(name, content.encode())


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
