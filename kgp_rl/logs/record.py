"""Reading the columns of `transitions.csv`, as a program or a spreadsheet saved them."""

import itertools
import re
from collections.abc import Iterable

import numpy as np

from kgp_rl.core.arrays import Array, Indices, Mask
from kgp_rl.core.transitions import EPISODE, STEP, Columns
from kgp_rl.errors import InputError
from kgp_rl.logs.numbers import Numbers
from kgp_rl.logs.sheet import Sheet, normal

FLAGS = {
    **dict.fromkeys(("true", "yes", "wahr", "vrai", "verdadero", "vero"), "1"),
    **dict.fromkeys(("false", "no", "falsch", "faux", "falso"), "0"),
}


def parse_record(
    text: Iterable[str], name: str, columns: Columns
) -> tuple[Array, Indices, Columns]:
    """The rows as they stand, their lines, and their columns, which have masks if the file does."""
    spaces = columns.observations, columns.actions
    fix = "use those columns or name your own as log.observations, log.actions and log.time"
    sheet = Sheet(text, name, Columns(*spaces).names, least=3, fix=fix)
    masked = columns.actions.discrete and "next_mask_0" in map(normal, sheet.titles)
    columns = Columns(*spaces, masked)
    flags = slice(columns.mask.start, None)
    numbers = Numbers(sheet.place, sheet.delimiter)
    parts = [np.zeros((0, columns.width))]
    episodes: dict[str, str] = {}
    lines: list[int] = []
    for own, texts in sheet.chunks(_places(sheet, columns)):
        texts[flags] = [[FLAGS.get(t.strip().lower(), t) for t in c] for c in texts[flags]]
        texts[EPISODE] = [_episode(cell.strip(), episodes) for cell in texts[EPISODE]]
        read = map(numbers.read, texts, itertools.repeat(own), columns.names, ~columns.integral)
        parts.append(np.stack(list(read), 1))
        lines.extend(own)
    numbers.check_thousands()
    return np.concatenate(parts), np.array(lines, np.int64), columns


def check_record(
    rows: Array, lines: Indices, place: str, columns: Columns, horizon: int, bounded: bool = True
) -> None:
    """Refuse the first value that its column cannot hold. If `bounded`, actions keep their box."""

    def refuse(invalid: Mask, rule: str, first: int = 0) -> None:
        if invalid.any():
            i, j = np.argwhere(invalid)[0]
            where = f"{place} {lines[i]}, column {columns.names[first + j]}"
            raise InputError(f"{where}: {rows[i, first + j]:.10g} {rule}.")

    steps = rows[:, [STEP]]
    seen = columns.observations
    missing = np.zeros(rows.shape, bool)
    if seen.gaps:  # a reading may be missing, and a reward only together with one
        for part in columns.state, columns.next_state:
            missing[:, part] = np.isnan(rows[:, part])
        missing[:, columns.reward] = np.isnan(rows[:, columns.reward]) & missing.any(1)
    refuse(~np.isfinite(rows) & ~missing, "is not finite")
    rule = f"is not a step from 0 to {horizon - 1}. Count from 0, or raise the horizon"
    refuse((steps < 0) | (steps >= horizon) | (steps % 1 > 0), rule, STEP)
    refuse(
        ~np.isin(rows[:, columns.mask.start :], (0, 1)),
        "is not 0, 1, TRUE or FALSE",
        columns.mask.start,
    )
    parts = (columns.state, seen), (columns.action, columns.actions), (columns.next_state, seen)
    for part, layout in parts:
        refuse(layout.invalid(rows[:, part]), "is not one of the space's categories", part.start)
    if bounded:
        rule = f"is outside {columns.actions.space}. Check its unit"
        refuse(columns.actions.outside(rows[:, columns.action]), rule, columns.action.start)


def _episode(cell: str, named: dict[str, str]) -> str:
    """A number stays as it is. Names get large numbers, in the order of their first rows."""
    if (
        not cell
        or cell.isdecimal()
        or re.fullmatch(r"[-+]?\d+[.,]?0*(e\+\d+)?|\d\.\d+e\+\d+", cell)
    ):
        return cell
    return named.setdefault(cell, str(2**52 + len(named)))


def _places(sheet: Sheet, columns: Columns) -> list[int]:
    """Where each of the `columns` is in the file."""
    titles = list(map(normal, sheet.titles))
    wanted = list(map(normal, columns.names))
    where = f"{sheet.place} {sheet.line}: "
    missing = [name for name in wanted if name not in titles]
    if missing:
        raise InputError(f"{where}there is no column {', '.join(missing)}. Add or rename it.")
    for title in titles:
        if title in wanted and titles.count(title) > 1:
            raise InputError(f"{where}column {title} occurs twice. Remove one.")
        if title not in wanted and re.fullmatch(r"(obs|next_obs|action)_\d+", title):
            raise InputError(f"{where}column {title} is not in the spaces. Is the env right?")
    return [titles.index(name) for name in wanted]
