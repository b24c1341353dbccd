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


def normal(title: str) -> str:
    return re.sub(r"[\s-]+", "_", unicodedata.normalize("NFKC", title).strip().lower())


class Sheet:
    """The header is the first line with `least` of the `names`. `fix` is said if there is none.

    If the names are all numbers of columns, the file needs no header.
    """

    def __init__(
        self, lines: Iterable[str], name: str, names: list[Any], *, least: int, fix: str
    ) -> None:
        lines = iter(lines)
        wanted = {normal(str(one)) for one in names}
        self.name = name
        head = list(itertools.islice(lines, HEADER_WITHIN))
        numbered = all(isinstance(one, numbers.Integral) for one in names)
        for by_number in (True, False)[not numbered :]:
            for (number, line), delimiter in itertools.product(
                enumerate(head, 1), ";\t|," if by_number else ",;\t|"
            ):
                titles = self._cells(line, delimiter)
                if by_number and _is_data(titles, names):
                    above = self._cells(head[number - 2], delimiter) if number > 1 else []
                    number -= titles != (counted := list(map(str, range(len(titles)))))
                    titles = above if len(above) == len(titles) else counted
                elif by_number or len(wanted.intersection(map(normal, titles))) < least:
                    continue
                self.line = number
                self.delimiter = delimiter
                self.titles = titles
                self._lines = itertools.chain(head[number:], lines)
                return
        raise InputError(
            f"{name} has no header with {', '.join(map(str, names))} in its first "
            f"{HEADER_WITHIN} lines. Save it as CSV in UTF-8, and {fix}."
        )

    def rows(self, places: list[int]) -> Iterator[tuple[int, list[str]]]:
        """The line of each row that is not empty, and its cells at `places`."""
        reader = self._reader(self._lines, self.delimiter)
        width = len(self.titles)
        line = self.line + 1
        try:
            for cells in reader:
                if self.line + reader.line_num > line:
                    self._check_quotes(line, cells)
                if "".join(cells[width:]).strip():
                    raise InputError(
                        f"{self.name}, line {line}, column {width + 1}: more cells than titles. "
                        "Decimal commas need semicolons or quotes."
                    )
                if cells != self.titles and "".join(cells).strip():
                    cells += [""] * (width - len(cells))
                    yield line, [cells[place] for place in places]
                line = self.line + reader.line_num + 1
        except csv.Error:
            raise self._open_quote(line) from None

    def _check_quotes(self, line: int, cells: list[str]) -> None:
        """A note may span lines, but a quote that was never closed swallows whole rows."""
        for inner in (text for cell in cells for text in cell.splitlines()[1:]):
            if inner.count(self.delimiter) >= max(len(self.titles) - 2, 1):
                raise self._open_quote(line)

    def _open_quote(self, line: int) -> InputError:
        return InputError(f'{self.name}, line {line}: a quote (") is not closed. Remove it.')

    def _cells(self, line: str, delimiter: str) -> list[str]:
        return next(self._reader([line[: csv.field_size_limit()]], delimiter), [])

    @staticmethod
    def _reader(lines: Iterable[str], delimiter: str) -> Any:
        return csv.reader(lines, delimiter=delimiter, skipinitialspace=True)


def _is_data(cells: list[str], places: list[int]) -> bool:
    within = len(cells) > max(places) and min(places) >= 0
    return within and all(re.match(STARTS_A_NUMBER, cells[place].strip()) for place in places)
