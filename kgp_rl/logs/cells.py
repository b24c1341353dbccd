"""A historian's export as a table of cells: its titles, and its columns as text or as numbers."""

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
BAD = np.inf
"""Stands for a reading that is marked as missing. NaN stands for a cell that is just empty."""
WORDS = {"true": 1.0, "false": 0.0, "": np.nan, "nan": np.nan}
"""The values of cells that are not numbers. Any other word is BAD."""


class Cells:
    """A table whose columns are known by their place, and whose rows by their line in the file.

    The header is the first line with `least` of the `names`. A column is read when it is needed.
    """

    def __init__(self, source: Text | pd.DataFrame, names: list[Any], least: int) -> None:
        self._columns: dict[int, Any] = {}
        """A file's columns are chunks of NumPy strings, with half the memory of Python's."""
        self.lines = pd.Index([])
        if isinstance(source, Text):
            self._open = lambda: Sheet(
                source.lines(), source.name, names, least=least, fix="check the names"
            )
            sheet = self._open()
            self.place = sheet.place
            self.titles = sheet.titles
            self._delimiter = sheet.delimiter
            return
        table = source.reset_index(drop=source.index.name in source.columns, allow_duplicates=True)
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
            wanted = spelled(str(name))
            found = [i for i, title in enumerate(self.titles) if spelled(title) == wanted]
            if found:
                return found
        is_number = isinstance(name, numbers.Integral) and 0 <= int(name) < len(self.titles)
        return [int(name)] if is_number else []

    def place_of(self, name: Any) -> int:
        found = self.places(name)
        if len(found) != 1:
            problem = f"{len(found)} columns" if found else "no column"
            raise InputError(f"The log has {problem} named {name!r}. It has {self.titles}.")
        return found[0]

    def load(self, places: Iterable[int]) -> None:
        """Read those columns in one pass."""
        places = sorted(set(places) - set(self._columns))
        if not places:
            return
        lines = [np.zeros(0, int)]
        parts: dict[int, list[Any]] = {place: [] for place in places}
        for own, columns in self._open().chunks(places):
            lines.append(np.array(own))
            for place, column in zip(places, columns, strict=True):
                parts[place].append(np.strings.strip(np.array(column, STRINGS)))
        self.lines = pd.Index(np.concatenate(lines))
        self._columns |= parts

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
        if self.kind(place) == STRINGS.kind:  # `load` has stripped it
            return column
        return column.astype("string").fillna("").str.strip()

    def refuse(self, line: Any, place: int, rule: str) -> NoReturn:
        text = str(self.column(place)[line])
        raise Numbers(self.place, self._delimiter).refusal(line, self.titles[place], text, rule)

    def numbers(self, places: list[int], lines: Any = slice(None)) -> list[pd.Series]:
        """Those columns as numbers, in the rows at `lines`. A word such as Bad becomes BAD."""
        reader = Numbers(self.place, self._delimiter)
        columns = []
        for place in places:
            if self.kind(place) in "biuf":
                values = self.column(place).loc[lines].astype(float)
            else:
                text = self.text(place).loc[lines]
                numeric = text.str.match(STARTS_A_NUMBER).to_numpy(bool)
                values = pd.Series(np.nan, text.index)
                values[~numeric] = [WORDS.get(word.lower(), BAD) for word in text[~numeric]]
                own = text[numeric]
                values[numeric] = reader.read(
                    own.tolist(), own.index, self.titles[place], measured=True
                )
            columns.append(values.replace(-np.inf, BAD))
        reader.check_thousands()
        return columns
