"""Reading the columns of `transitions.csv`, as a program or a spreadsheet saved them."""

import csv
import itertools
import re
from collections.abc import Iterable, Iterator
from typing import NoReturn

import numpy as np

from kgp_rl.core.arrays import Array
from kgp_rl.core.logs.header import GROUPED, HEADER_WITHIN, find_header, normal
from kgp_rl.core.storage import PathLike
from kgp_rl.core.transitions import EPISODE, STEP, TERMINATED, Columns
from kgp_rl.errors import InputError

CHUNK = 20_000
FLAGS = {
    **dict.fromkeys(("true", "yes", "wahr", "vrai", "verdadero", "vero"), "1"),
    **dict.fromkeys(("false", "no", "falsch", "faux", "falso"), "0"),
}


def read_log(path: PathLike, columns: Columns, horizon: int) -> Array:
    """The rows of the file, in the order of `columns`."""
    with open(path, encoding="utf-8-sig", errors="replace", newline="") as file:
        rows = parse_log(file, str(path), columns, horizon)
    if not len(rows):
        raise InputError(f"{path} has a header but no transitions.")
    return rows


def parse_log(lines: Iterable[str], name: str, columns: Columns, horizon: int) -> Array:
    try:
        return _Parser(name, columns, horizon).parse(iter(lines))
    except csv.Error as error:
        raise InputError(f"{name} is not a CSV file: {error}.") from None


class _Parser:
    def __init__(self, name: str, columns: Columns, horizon: int) -> None:
        self.name, self.columns, self.horizon = name, columns, horizon
        self.marks: dict[str, tuple[int, int, str]] = {}
        """The first cell with a point, and the first with a comma."""
        self.surely_decimal = False

    def parse(self, lines: Iterator[str]) -> Array:
        offset, delimiter, header = self._find_header(lines)
        places = self._places(offset, header)
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)

        def records() -> Iterator[tuple[int, list[str]]]:
            for cells in reader:
                if cells == header or not "".join(cells).strip():
                    continue
                if "".join(cells[len(header) :]).strip():
                    raise InputError(
                        f"{self.name}, line {offset + reader.line_num}, column {len(header) + 1}: "
                        "more cells than titles. Decimal commas need semicolons or quotes."
                    )
                yield offset + reader.line_num, cells + [""] * (len(header) - len(cells))

        parts, pending = [np.zeros((0, len(places)))], records()
        while chunk := list(itertools.islice(pending, CHUNK)):
            numbers = [number for number, _ in chunk]
            texts = [[cells[place] for _, cells in chunk] for place in places]
            parts.append(np.stack([self._floats(t, j, numbers) for j, t in enumerate(texts)], 1))
            for i, j in np.argwhere(self._invalid(parts[-1]))[:1]:
                self._refuse(numbers[i], j, texts[j][i], self._rule(j))
        foreign = self.marks.get("." if delimiter == ";" else ",")
        if foreign and not self.surely_decimal:
            self._refuse(*foreign, "may have a thousands separator. Save the file without any")
        return np.concatenate(parts)

    def _find_header(self, lines: Iterator[str]) -> tuple[int, str, list[str]]:
        if header := find_header(lines, self.columns.names, 3):
            return header
        raise InputError(
            f"{self.name} has no header in its first {HEADER_WITHIN} lines. Save it as CSV in "
            f"UTF-8, with the columns {', '.join(self.columns.names)}, or name your own as "
            "log.observations, log.actions and log.time."
        )

    def _places(self, line: int, header: list[str]) -> list[int]:
        titles, wanted = [normal(t) for t in header], [normal(n) for n in self.columns.names]
        where = f"{self.name}, line {line}: "
        if missing := [name for name in wanted if name not in titles]:
            raise InputError(f"{where}there is no column {', '.join(missing)}. Add or rename it.")
        for title in titles:
            if title in wanted and titles.count(title) > 1:
                raise InputError(f"{where}column {title} occurs twice. Remove one.")
            if title not in wanted and re.fullmatch(r"(obs|next_obs|action)_\d+", title):
                raise InputError(f"{where}column {title} is not in the spaces. Is the env right?")
        return [titles.index(name) for name in wanted]

    def _floats(self, texts: list[str], column: int, lines: list[int]) -> Array:
        if column >= len(self.columns.names) + TERMINATED:
            texts = [FLAGS.get(text.strip().lower(), text) for text in texts]
        joined = "".join(texts)
        for mark in ".,":
            if mark in joined:
                self._note_mark(mark, texts, column, lines)
        if "," in joined or not joined.isascii():
            texts = [text.replace(",", ".").replace("\N{MINUS SIGN}", "-") for text in texts]
        values = np.empty(len(texts))
        for i, text in enumerate(texts):
            try:
                values[i] = float(text)
            except ValueError:
                self._refuse(lines[i], column, text, "is not a number")
        return values

    def _note_mark(self, mark: str, texts: list[str], column: int, lines: list[int]) -> None:
        """A file has one decimal mark. A second one would be separating thousands somewhere."""
        if mark not in self.marks:
            i = next(i for i, text in enumerate(texts) if mark in text)
            self.marks[mark] = lines[i], column, texts[i]
            if len(self.marks) > 1:
                rule = (
                    "mixes points and commas with other cells. Use one decimal mark, and no other"
                )
                self._refuse(*self.marks[mark], rule)
        if not self.surely_decimal:
            self.surely_decimal = any(mark in t and not GROUPED.fullmatch(t) for t in texts)

    def _invalid(self, rows: Array) -> Array:
        columns, steps = self.columns, rows[:, STEP]
        invalid = ~np.isfinite(rows) | (columns.whole & (rows != np.rint(rows)))
        invalid[:, STEP] |= (steps < 0) | (steps >= self.horizon)
        invalid[:, TERMINATED:] |= ~np.isin(rows[:, TERMINATED:], (0, 1))
        invalid[:, columns.action] |= columns.actions.invalid(rows[:, columns.action])
        for part in (columns.state, columns.next_state):
            invalid[:, part] |= columns.observations.invalid(rows[:, part])
        return invalid

    def _rule(self, column: int) -> str:
        if column == STEP:
            return f"is not a step from 0 to {self.horizon - 1}. Count from 0, or raise the horizon"
        if column >= len(self.columns.names) + TERMINATED:
            return "is not 0, 1, TRUE or FALSE"
        if column == EPISODE:
            return "is not a whole number"
        return (
            "is not one of the space's categories"
            if self.columns.whole[column]
            else "is not finite"
        )

    def _refuse(self, line: int, column: int, text: str, rule: str) -> NoReturn:
        title = self.columns.names[column]
        raise InputError(f"{self.name}, line {line}, column {title}: {text[:40]!r} {rule}.")
