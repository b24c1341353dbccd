"""Finding the header of a CSV file, below any title."""

import csv
import itertools
import re
from collections.abc import Iterable, Iterator

HEADER_WITHIN = 50
GROUPED = re.compile(r"\s*[-+]?[1-9]\d{0,2}[.,]\d{3}\s*")
"""A number whose mark might separate thousands."""


def normal(title: str) -> str:
    return re.sub(r"[\s-]+", "_", title.strip().lower())


def find_header(
    lines: Iterator[str], names: Iterable[str], least: int
) -> tuple[int, str, list[str]] | None:
    """The number, the delimiter and the cells of the first line that has `least` of the names."""
    wanted = set(map(normal, names))
    for number, line in enumerate(itertools.islice(lines, HEADER_WITHIN), 1):
        for delimiter in ",;\t|":
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            if len(wanted.intersection(map(normal, cells))) >= least:
                return number, delimiter, cells
    return None
