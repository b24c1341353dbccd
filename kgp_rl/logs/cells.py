"""A historian's export as a table of cells: its titles, and its columns as text or as numbers."""

import itertools
import numbers
from collections.abc import Iterable
from typing import Any, NoReturn

import numpy as np
import pandas as pd

from kgp_rl.errors import InputError
from kgp_rl.logs.numbers import STARTS_A_NUMBER, Numbers
from kgp_rl.logs.sheet import Sheet, normal
from kgp_rl.logs.text import Text

STRINGS = np.dtypes.StringDType()
CHUNK, BAD = 500, np.inf
"""BAD stands for a reading that is marked as missing, and NaN for a cell that is just empty."""


class Cells:
    """Columns go by their place, and rows by their line. The header has `least` of the `names`."""

    def __init__(self, source: Text | pd.DataFrame, names: list[Any], least: int) -> None:
        self._columns: dict[int, Any] = {}
        """A file's are chunks of NumPy strings, which take half the memory of Python's."""
        self.lines = pd.Index([])
        if isinstance(source, Text):
            self._open = lambda: Sheet(
                source.lines(), source.name, names, least=least, fix="check the names"
            )
            sheet = self._open()
            self.place = f"{source.name}, line"
            self.titles = sheet.titles
            self._delimiter = sheet.delimiter
            return
        table = source.reset_index(drop=source.index.name in source.columns)
        # The index goes last, so that the columns keep their numbers.
        table = table.iloc[:, np.roll(range(table.shape[1]), source.shape[1])]
        self.place = "The DataFrame, row"
        self.titles = list(map(str, table.columns))
        self._delimiter = ","
        self._columns = {place: table.iloc[:, place] for place in range(table.shape[1])}
        self.lines = table.index

    def places(self, name: Any) -> list[int]:
        """The columns with that very title, or else in another case or spacing, or that number."""
        for spelled in str.strip, normal:
            if found := [
                i for i, title in enumerate(self.titles) if spelled(title) == spelled(str(name))
            ]:
                return found
        return (
            [int(name)]
            if isinstance(name, numbers.Integral) and 0 <= int(name) < len(self.titles)
            else []
        )

    def place_of(self, name: Any) -> int:
        if len(found := self.places(name)) != 1:
            problem = f"{len(found)} columns" if found else "no column"
            raise InputError(f"The log has {problem} named {name!r}. It has {self.titles}.")
        return found[0]

    def load(self, places: Iterable[int]) -> None:
        """Read those columns in one pass."""
        if not (places := sorted(set(places) - set(self._columns))):
            return
        pending = self._open().rows(places)
        lines = [np.zeros(0, int)]
        parts: list[list[Any]] = [[] for _ in places]
        while chunk := list(itertools.islice(pending, CHUNK)):
            own, cells = zip(*chunk, strict=True)
            lines.append(np.array(own))
            for part, column in zip(parts, zip(*cells, strict=True), strict=True):
                part.append(np.strings.strip(np.array(column, STRINGS)))
        self.lines = pd.Index(np.concatenate(lines))
        self._columns |= dict(zip(places, parts, strict=True))

    def kind(self, place: int) -> str:
        """The letter of the column's dtype."""
        self.load([place])
        column = self._columns[place]
        return STRINGS.kind if isinstance(column, list) else column.dtype.kind

    def column(self, place: int) -> pd.Series:
        if self.kind(place) != STRINGS.kind:
            return self._columns[place]
        cells = [cell for chunk in self._columns[place] for cell in chunk.tolist()]
        return pd.Series(cells, self.lines, object)

    def text(self, place: int) -> pd.Series:
        column = self.column(place)
        stripped = self.kind(place) == STRINGS.kind
        return column if stripped else column.astype("string").fillna("").str.strip()

    def refuse(self, line: Any, place: int, rule: str) -> NoReturn:
        text = str(self.column(place)[line])
        raise Numbers(self.place, self._delimiter).refusal(line, self.titles[place], text, rule)

    def numbers(self, places: list[int], lines: Any = slice(None)) -> list[pd.Series]:
        """A word such as Bad is BAD. `lines` picks the rows."""
        reader = Numbers(self.place, self._delimiter)
        columns = []
        for place in places:
            if self.kind(place) in "biuf":
                values = self.column(place).loc[lines].astype(float)
            else:
                text = self.text(place).loc[lines]
                numeric = text.str.match(STARTS_A_NUMBER).to_numpy(bool)
                words = {"true": 1.0, "false": 0.0, "": np.nan, "nan": np.nan}
                values = pd.Series(np.nan, text.index)
                values[~numeric] = [words.get(word.lower(), BAD) for word in text[~numeric]]
                own = text[numeric]
                values[numeric] = reader.read(
                    own.tolist(), own.index, self.titles[place], measured=True
                )
            columns.append(values.replace(-np.inf, BAD))
        reader.check_thousands()
        return columns
