"""A CSV file as a spreadsheet saves it: its header, below any title, and its rows."""

import csv
import itertools
import numbers
import re
import unicodedata
from collections.abc import Iterable, Iterator
from typing import Any

from kgp_rl.errors import InputError
from kgp_rl.logs.numbers import STARTS_A_NUMBER

HEADER_WITHIN = 50
"""The header is sought in so many first lines."""
CHUNK = 500
"""The rows that are held as Python's strings at one time."""

_Header = tuple[int, str, list[str]]
"""The number of its line, from 1, the delimiter and the titles."""


def normal(title: str) -> str:
    """A title in one spelling: in lower case, with underscores for spaces and hyphens."""
    return re.sub(r"[\s-]+", "_", unicodedata.normalize("NFKC", title).strip().lower())


class Sheet:
    """The header is the first line with `least` of the `names`. `fix` is said if there is none.

    If the names are all numbers of columns, the file needs no header.
    """

    def __init__(
        self, lines: Iterable[str], name: str, names: list[Any], *, least: int, fix: str
    ) -> None:
        lines = iter(lines)
        head = list(itertools.islice(lines, HEADER_WITHIN))
        header = _header_above_data(head, names) or _header_with_names(head, names, least)
        if header is None:
            raise InputError(
                f"{name} has no header with {', '.join(map(str, names))} in its first "
                f"{HEADER_WITHIN} lines. Save it as CSV in UTF-8, and {fix}."
            )
        self.place = f"{name}, line"
        """What goes before a line's number in a message."""
        self.line, self.delimiter, self.titles = header
        self._lines = itertools.chain(head[self.line :], lines)

    def chunks(self, places: list[int]) -> Iterator[tuple[tuple[int, ...], list[Any]]]:
        """For some rows at a time: their lines, and the cells of each column at `places`."""
        pending = self._rows(places)
        while chunk := list(itertools.islice(pending, CHUNK)):
            lines, cells = zip(*chunk, strict=True)
            yield lines, list(zip(*cells, strict=True))

    def _rows(self, places: list[int]) -> Iterator[tuple[int, list[str]]]:
        """The line of each row that is not empty, and its cells at `places`."""
        reader = _reader(self._lines, self.delimiter)
        width = len(self.titles)
        line = self.line + 1
        try:
            for cells in reader:
                if self.line + reader.line_num > line and self._swallows_rows(cells):
                    raise csv.Error
                if "".join(cells[width:]).strip():
                    raise InputError(
                        f"{self.place} {line}, column {width + 1}: more cells than titles. "
                        "Decimal commas need semicolons or quotes."
                    )
                if cells != self.titles and "".join(cells).strip():
                    cells += [""] * (width - len(cells))
                    yield line, [cells[place] for place in places]
                line = self.line + reader.line_num + 1
        except csv.Error:
            raise InputError(
                f'{self.place} {line}: a quote (") is not closed. Remove it.'
            ) from None

    def _swallows_rows(self, cells: list[str]) -> bool:
        """A note may span lines, but a quote that was never closed takes in whole rows."""
        inner = [text for cell in cells for text in cell.splitlines()[1:]]
        return any(text.count(self.delimiter) >= max(len(self.titles) - 2, 1) for text in inner)


def _header_with_names(head: list[str], names: list[Any], least: int) -> _Header | None:
    wanted = {normal(str(name)) for name in names}
    for (number, line), delimiter in itertools.product(enumerate(head, 1), ",;\t|"):
        titles = _cells(line, delimiter)
        if len(wanted.intersection(map(normal, titles))) >= least:
            return number, delimiter, titles
    return None


def _header_above_data(head: list[str], places: list[Any]) -> _Header | None:
    """For columns that are given by number: the line above the first with numbers in them.

    If that line has another width, the titles are the columns' numbers.
    """
    if not all(isinstance(place, numbers.Integral) for place in places):
        return None
    # The comma is tried last, since it may be the decimal mark.
    for (number, line), delimiter in itertools.product(enumerate(head, 1), ";\t|,"):
        cells = _cells(line, delimiter)
        within = len(cells) > max(places) and min(places) >= 0
        if within and all(re.match(STARTS_A_NUMBER, cells[place].strip()) for place in places):
            numbered = list(map(str, range(len(cells))))
            above = _cells(head[number - 2], delimiter) if number > 1 else []
            titles = above if len(above) == len(cells) else numbered
            # A line of 0, 1, 2 and so on is the header that pandas writes, and not data.
            return (number if cells == numbered else number - 1), delimiter, titles
    return None


def _cells(line: str, delimiter: str) -> list[str]:
    return next(_reader([line[: csv.field_size_limit()]], delimiter), [])


def _reader(lines: Iterable[str], delimiter: str) -> Any:
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
