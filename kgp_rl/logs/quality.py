"""The columns in which a historian marks readings as good or bad."""

import re

import pandas as pd

from kgp_rl.logs.cells import BAD, Cells
from kgp_rl.logs.sheet import normal

GOOD = r"good|ok$|valid|true$|(19[2-9]|2[01]\d)(\.0)?$"
"""The marks of a good reading. OPC uses the numbers from 192 to 219."""
MOST_MARKS = 12
"""A column that is only titled quality, and has more values, is a measurement."""


def quality_columns(cells: Cells, named: list, titles: str) -> list[int]:
    """The columns `named`, or else those whose last word matches the pattern `titles`."""
    if named and named[0] is False:
        return []
    if named:
        return [place for name in named for place in cells.places(name) or [cells.place_of(name)]]
    pattern = rf"(^|[_\W])({titles})$"
    found = [place for place, title in enumerate(cells.titles) if re.search(pattern, normal(title))]
    cells.load(found)
    return [place for place in found if cells.text(place).nunique() <= MOST_MARKS]


def marks_of(cells: Cells, marks: list[int], place: int, named: bool) -> list[int]:
    """Those of the `marks` that apply to the column at `place` of a wide export.

    A title such as `TT1 quality` is its tag's. One that comes again is for the column before it.
    """
    titles = list(map(normal, cells.titles))
    own = []
    for mark in marks:
        stem = re.sub(r"[_\W]*[a-z]+$", "", titles[mark])
        alike = [p for p in marks if titles[p] == titles[mark]]
        if stem and stem in titles:
            belongs = stem == titles[place]
        elif len(alike) > 1:
            belongs = mark == min((p for p in alike if p > place), default=None)
        else:
            belongs = named or stem in ("", "data", "opc")
        if belongs:
            own.append(mark)
    return own


def marked(cells: Cells, values: pd.Series, marks: list[int]) -> pd.Series:
    """A reading is BAD unless its mark is empty, or says that it is good.

    If none says so, the commonest mark is taken for good.
    """
    for place in marks:
        words = cells.text(place)[values.index].str.lower()
        good = words.str.match(GOOD)
        if not good.any() and (words != "").any():
            commonest = words[words != ""].mode()[0]
            good = (words == commonest) & ~words.str.match("bad|uncertain|false")
        values = values.mask(~good & (words != "") & values.notna(), BAD)
    return values
