"""Tells the totals and notes below a table from its last rows of data."""

import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from onnxfit.core.arrays import Array
from onnxfit.data.tables.cells import are_numbers, parse_numbers, trimmed
from onnxfit.data.tables.dialect import Dialect
from onnxfit.data.tables.names import folded
from onnxfit.data.tables.rows import Row
from onnxfit.data.tables.sheet import Sheet

_Statistic = Callable[[Array], Any]
_STATISTICS: dict[str, Sequence[_Statistic]] = {
    r"(grand |sub)?totals?( result| général| general)?|totale|totaal|sum|summe|suma|somme|gesamt(ergebnis|summe)?"
    r"|итого|合计|合計": (np.sum, np.mean),
    "average|avg|mean|mittelwert|moyenne": (np.mean,),
    "median": (np.median,),
    "std|stdev": (np.std, partial(np.std, ddof=1)),
    "min": (np.min,),
    "max": (np.max,),
    "count": (len,),
}
"""What a row with such a caption may hold."""
_MOST_DECIMALS = 7
_FEW_ROWS = 8
"""In a table this small, each row may be a class of its own."""


def looks_like_footer(rows: list[Row], dialect: Dialect) -> bool:
    """Tell whether the last row is a note below the table, or has the caption of its totals."""
    number, raw_cells = rows[-1]
    previous_number, _ = rows[-2]
    cells = [trimmed(cell) for cell in raw_cells]
    filled = [position for position, cell in enumerate(cells) if cell]
    caption = cells[filled[0]]
    if _statistics_named(caption):
        return not any(caption in others for _, others in rows[:-1])
    follows_a_gap = number > previous_number + 1
    is_sparse = len(filled) == 1 or (follows_a_gap and len(filled) <= len(dialect.kept) / 2)
    return is_sparse and len(dialect.kept) > 1 and filled[0] <= dialect.kept[0] and not are_numbers([caption])[0]


def without_rows_of_data(footer: list[Row], above: Sheet, dialect: Dialect) -> list[Row]:
    """Return the footer without its first rows, where their caption, such as `average`, is a class's name."""
    taken: list[Array] = []
    for number, raw_cells in footer:
        cells = [trimmed(cell) for cell in raw_cells] + [""] * dialect.width
        cells = [cells[position] for position in dialect.kept]
        follows_a_gap = number > above.row_numbers[-1] + len(taken) + 1
        numbers = parse_numbers(cells, dialect.decimal)
        if not _is_data(cells, numbers, follows_a_gap, above, taken):
            break
        taken.append(numbers)
    return footer[len(taken) :]


def _is_data(cells: list[str], numbers: Array, follows_a_gap: bool, above: Sheet, taken: list[Array]) -> bool:
    """A label that no other row has must stand in a whole row, whose numbers are not what it would announce."""
    column = next((column for column, cell in enumerate(cells) if cell), 0)
    caption = cells[column]
    labels = above.fields[column].labels
    statistics = _statistics_named(caption)
    if labels is None or not statistics:
        return False
    if caption in labels:
        return True
    names_each_row = len(labels) == len(above.numbers) > _FEW_ROWS
    if follows_a_gap or names_each_row or not all(cells):
        return False
    counted = [column for column, item in enumerate(above.fields) if item.labels is None]
    matches = 0
    for column in counted:
        values = np.append(above.numbers[:, column], [row[column] for row in taken])
        values = values[~np.isnan(values)]
        matches += len(values) > 1 and any(_is_rounded(numbers[column], float(of(values))) for of in statistics)
    return 2 * matches < len(counted)


def _statistics_named(caption: str) -> Sequence[_Statistic]:
    named = (found for words, found in _STATISTICS.items() if re.fullmatch(rf"({words})( ?\(.*\))?:?", folded(caption)))
    return next(named, ())


def _is_rounded(shown: float, exact: float) -> bool:
    """Tell whether a cell shows this number, to as many decimals as it has, and from cells that were rounded too."""
    decimals = next((count for count in range(_MOST_DECIMALS) if round(shown, count) == shown), _MOST_DECIMALS)
    half_a_step = 0.5 * 10.0**-decimals
    return bool(abs(shown - exact) <= (half_a_step if decimals == 0 else 2 * half_a_step) + 1e-3 * abs(exact))
