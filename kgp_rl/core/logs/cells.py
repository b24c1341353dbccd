"""The named columns of a historian's export, as numbers and times."""

import warnings
from typing import Any, NoReturn

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from kgp_rl.core.arrays import Array
from kgp_rl.core.logs.numbers import Numbers
from kgp_rl.core.logs.sheet import Sheet, normal
from kgp_rl.errors import InputError

STARTS_A_NUMBER = "[-+\N{MINUS SIGN}]?[.,]?[0-9]"


class Cells:
    """`table` has the columns `names`, and each row's line as its index."""

    def __init__(self, source: Any, names: list[str]) -> None:
        if isinstance(source, pd.DataFrame):
            self.place, self._delimiter = "The DataFrame, row", ","
            table = source.reset_index(drop=source.index.name in source.columns)
            places = _places(list(map(str, table.columns)), names)
            self.table = table.iloc[:, places].set_axis(names, axis=1)
            return
        with open(source, encoding="utf-8-sig", errors="replace", newline="") as file:
            least = min(len(names) - 1, 2) or 1
            sheet = Sheet(file, str(source), names, least=least, fix="check the names")
            rows = dict(sheet.rows(_places(sheet.titles, names)))
        self.place, self._delimiter = f"{source}, line", sheet.delimiter
        self.table = pd.DataFrame(list(rows.values()), list(rows), names, dtype=object)

    def refuse(self, line: Any, name: str, rule: str) -> NoReturn:
        text = str(self.table.at[line, name])
        raise Numbers(self.place, self._delimiter).refusal(line, name, text, rule)

    def numbers(self, names: list[str]) -> pd.DataFrame:
        """An empty cell, or a word such as Bad, is a missing reading: NaN."""
        table, numbers = self.table[names].copy(), Numbers(self.place, self._delimiter)
        for name in names:
            if not pd.api.types.is_numeric_dtype(table[name]):
                text = self.text(name).str.lower().replace({"true": "1", "false": "0"})
                text = text[text.str.match(STARTS_A_NUMBER)]
                values = numbers.read(text.tolist(), text.index.tolist(), name, measured=True)
                table[name] = pd.Series(values, text.index)
        numbers.check_thousands()
        return table.astype(float).replace([np.inf, -np.inf], np.nan)

    def text(self, name: str) -> pd.Series:
        return self.table[name].astype("string").fillna("").str.strip()

    def times(self, name: str, time_format: str | None) -> pd.Series:
        """Seconds from the first row, and NaN for a row with no time, such as one of units.

        Plain numbers are taken to be seconds.
        """
        text = self.text(name)
        text = text[text.str.contains(r"\d") & (text.map(normal) != normal(name))]
        if not len(text):
            raise InputError(f"The log's column {name} holds no times.")
        if not time_format and text.str.fullmatch(r"[-+]?\d*[.,]?\d*([eE][-+]?\d+)?").all():
            return self.numbers([name])[name]
        readings = [_seconds(text, **way) for way in _ways(text.iloc[0], time_format)]
        whole = [seconds for seconds in readings if seconds.notna().all()]
        fix = "Give time_format, such as '%d.%m.%Y %H:%M:%S'"
        if not whole:
            best = max(readings, key=pd.Series.count)
            self.refuse(best.isna().idxmax(), name, f"is not a time like the others. {fix}")
        for line in text.index[1:][_differ(whole[0].to_numpy(), whole[-1].to_numpy())][:1]:
            self.refuse(line, name, f"may have the day or the month first. {fix}")
        return whole[0].reindex(self.table.index)


def _places(titles: list[str], names: list[str]) -> list[int]:
    known = list(map(normal, titles))
    for name in names:
        if (count := known.count(normal(name))) != 1:
            problem = f"{count} columns" if count else "no column"
            raise InputError(f"The log has {problem} named {name!r}. It has {titles}.")
    return [known.index(normal(name)) for name in names]


def _ways(first: str, time_format: str | None) -> list[dict[str, Any]]:
    """The ways to read times like `first`: one, or with the day first and with the month first."""
    if time_format:
        return [{"format": time_format}]
    with warnings.catch_warnings(action="ignore"):  # it warns when only one order is possible
        guesses = [guess_datetime_format(first, dayfirst=order) for order in (False, True)]
    if guesses[0] and guesses[0].startswith("%Y"):
        return [{"format": "ISO8601" if first[4] in "-/" else guesses[0]}]
    return [{"format": form or "mixed", "dayfirst": bool(i)} for i, form in enumerate(guesses)]


def _seconds(text: pd.Series, **way: Any) -> pd.Series:
    try:
        times = pd.to_datetime(text, errors="coerce", utc=True, **way)
    except ValueError as error:
        raise InputError(f"time_format cannot be used: {error}") from None
    return (times - times.min()).dt.total_seconds()


def _differ(first: Array, second: Array) -> Any:
    """Where two readings of the times disagree on more than the length of a gap."""
    steps = np.diff([first, second])
    longest = 100 * np.median(np.abs(steps)) if steps.size else 0
    return np.not_equal(*steps.clip(-longest, longest))
