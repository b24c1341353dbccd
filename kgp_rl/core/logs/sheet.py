"""A CSV file as a spreadsheet saves it: its header, below any title, and its rows."""

import csv
import itertools
import re
from collections.abc import Iterable, Iterator
from typing import Any

from kgp_rl.errors import InputError

HEADER_WITHIN = 50


def normal(title: str) -> str:
    return re.sub(r"[\s-]+", "_", title.strip().lower())


class Sheet:
    """The header is the first line with `least` of the `names`. `fix` is said if there is none."""

    def __init__(
        self, lines: Iterable[str], name: str, names: list[str], *, least: int, fix: str
    ) -> None:
        self.name, self._lines, wanted = name, iter(lines), set(map(normal, names))
        for number, line in enumerate(itertools.islice(self._lines, HEADER_WITHIN), 1):
            for delimiter in ",;\t|":
                titles: list[str] = next(
                    self._reader([line[: csv.field_size_limit()]], delimiter), []
                )
                if len(wanted.intersection(map(normal, titles))) >= least:
                    self.line, self.delimiter, self.titles = number, delimiter, titles
                    return
        raise InputError(
            f"{name} has no header with {', '.join(names)} in its first {HEADER_WITHIN} lines. "
            f"Save it as CSV in UTF-8, and {fix}."
        )

    def rows(self, places: list[int]) -> Iterator[tuple[int, list[str]]]:
        """The line of each row that is not empty, and its cells at `places`."""
        reader, width = self._reader(self._lines, self.delimiter), len(self.titles)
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

    @staticmethod
    def _reader(lines: Iterable[str], delimiter: str) -> Any:
        return csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
