"""The named columns of a historian's export, as numbers and times."""

import csv
import warnings
from typing import Any, NoReturn

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from kgp_rl.core.arrays import Array
from kgp_rl.core.logs.header import GROUPED, HEADER_WITHIN, find_header, normal
from kgp_rl.errors import InputError

STARTS_A_NUMBER = r"[-+]?[.,]?\d"


class Cells:
    """`table` has the columns `names`, and each row's line as its index."""

    def __init__(self, source: Any, names: list[str]) -> None:
        self._foreign_mark = ","
        if isinstance(source, pd.DataFrame):
            self._place, unique = "The DataFrame, row", source.index.name not in source.columns
            table = source.reset_index(drop=not unique)
            titles = list(map(str, table.columns))
        else:
            self._place = f"{source}, line"
            titles, table = self._read(source, names)
        for name in names:
            if (count := list(map(normal, titles)).count(normal(name))) != 1:
                problem = f"{count} columns" if count else "no column"
                raise InputError(f"The log has {problem} named {name!r}. It has {titles}.")
        places = [list(map(normal, titles)).index(normal(name)) for name in names]
        self.table = table.iloc[:, places].set_axis(names, axis=1)

    def refuse(self, line: Any, name: str, rule: str) -> NoReturn:
        text = str(self.table.at[line, name])[:40]
        raise InputError(f"{self._place} {line}, column {name}: {text!r} {rule}.")

    def numbers(self, names: list[str]) -> pd.DataFrame:
        """An empty cell, or a word such as Bad, is a missing reading: NaN."""
        table = self.table[names].copy()
        marks: dict[str, tuple[Any, str, bool]] = {}
        written = [name for name in names if not pd.api.types.is_numeric_dtype(table[name])]
        for name in written:
            text = self.text(name).str.replace("\N{MINUS SIGN}", "-").str.lower()
            text = text.replace({"true": "1", "false": "0"})
            text = text[text.str.match(STARTS_A_NUMBER)]
            values = pd.to_numeric(text.str.replace(",", "."), errors="coerce")
            for line in text.index[values.isna()][:1]:
                self.refuse(line, name, "is not a number. Leave out units and thousands separators")
            for mark in ".,":
                if len(marked := text[text.str.contains(mark, regex=False)]):
                    line, first, grouped = marks.get(mark, (marked.index[0], name, True))
                    marks[mark] = (
                        line,
                        first,
                        grouped and marked.str.fullmatch(GROUPED.pattern).all(),
                    )
            table[name] = values
        if found := marks.get(self._foreign_mark):
            if len(marks) > 1:
                self.refuse(*found[:2], "mixes points and commas with other cells. Use one mark")
            if found[2]:
                self.refuse(*found[:2], "may have a thousands separator. Save the file without any")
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

    def _read(self, path: Any, names: list[str]) -> tuple[list[str], pd.DataFrame]:
        try:
            with open(path, encoding="utf-8-sig", errors="replace", newline="") as file:
                if not (header := find_header(file, names, min(len(names) - 1, 2) or 1)):
                    raise InputError(
                        f"{path} has no header with {', '.join(names)} in its first "
                        f"{HEADER_WITHIN} lines. Check the names, and save it as CSV in UTF-8."
                    )
                line, delimiter, titles = header
                table = pd.read_csv(
                    file,
                    sep=delimiter,
                    names=range(2 * len(titles)),
                    dtype=str,
                    skip_blank_lines=False,
                    skipinitialspace=True,
                )
        except (csv.Error, pd.errors.ParserError) as error:
            raise InputError(f"{path} is not a CSV file: {error}") from None
        table.index += line + 1
        self._foreign_mark = "." if delimiter == ";" else ","
        for line in table.index[table.iloc[:, len(titles) :].notna().any(axis=1)][:1]:
            raise InputError(
                f"{path}, line {line}: more cells than titles. Decimal commas need semicolons or "
                "quotes."
            )
        return titles, table.dropna(how="all")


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
