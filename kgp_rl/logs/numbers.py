"""Numbers with either decimal mark, and never a thousands separator taken for one."""

import re
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from kgp_rl.core.arrays import Array
from kgp_rl.errors import InputError

STARTS_A_NUMBER = "[-+\N{MINUS SIGN}]?[.,]?\\d"
GROUPED = re.compile(r"\s*[-+]?[1-9]\d{0,2}[.,]\d{3}\s*")
"""A number whose mark might separate thousands."""


class Numbers:
    """Reads the columns of one file. `place` is what goes before a line's number in a message."""

    def __init__(self, place: str, delimiter: str) -> None:
        self._place = place
        self._delimiter = delimiter
        self._marks: dict[str, tuple[int, str, str]] = {}
        """The first cell with a point, and the first with a comma."""
        self._surely_decimal = False
        """Whether some cell, such as 0.5 or 1.25, shows that the mark is a decimal one."""
        self._among_whole = False
        """Whether some measured cell does not look like 1,000, as if it were below a thousand."""

    def read(self, texts: list[str], lines: Sequence[int], title: str, measured: bool) -> Array:
        """The numbers in a column's cells. A count or a category is not `measured`."""
        joined = "".join(texts)
        for mark in filter(joined.__contains__, ".,"):
            self._note(mark, texts, lines, title)
        if measured and not (self._surely_decimal or self._among_whole):
            self._among_whole = not all(map(GROUPED.fullmatch, texts))
        values = np.empty(len(texts))
        plain = texts
        if "," in joined or not joined.isascii():
            plain = [text.replace(",", ".").replace("\N{MINUS SIGN}", "-") for text in texts]
        with suppress(ValueError):
            return np.array(plain, float)
        for i, text in enumerate(plain):
            try:
                values[i] = float(text)
            except ValueError:
                rule = "is not a number"
                if any(map(str.isdigit, text)):
                    rule += ". Leave out units and thousands separators"
                raise self.refusal(lines[i], title, texts[i], rule) from None
        return values

    def check_thousands(self) -> None:
        """After the last cell: refuse a file in which each mark may separate thousands."""
        if self._surely_decimal:
            return
        usual_mark = "," if self._delimiter == ";" else "."
        for mark, cell in self._marks.items():
            if mark != usual_mark or (mark == "," and self._among_whole):
                rule = "may have a thousands separator. Save the file without any"
                raise self.refusal(*cell, rule)

    def refusal(self, line: int, title: str, text: str, rule: str) -> InputError:
        return InputError(f"{self._place} {line}, column {title}: {text[:40]!r} {rule}.")

    def _note(self, mark: str, texts: list[str], lines: Sequence[int], title: str) -> None:
        """A file has one decimal mark. A second one would be separating thousands somewhere."""
        if mark not in self._marks:
            i = next(i for i, text in enumerate(texts) if mark in text)
            self._marks[mark] = lines[i], title, texts[i]
            if len(self._marks) > 1:
                rule = (
                    "mixes points and commas with other cells. Use one decimal mark, and no other"
                )
                raise self.refusal(*self._marks[mark], rule)
        if not self._surely_decimal:
            self._surely_decimal = any(mark in t and not GROUPED.fullmatch(t) for t in texts)
