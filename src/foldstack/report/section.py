"""The content types that page.html renders. All strings are plain text, which it escapes."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Literal, NamedTuple

MAX_BAR_COUNT = 12


class Bar(NamedTuple):
    """One row of a bar chart. `width` is a percentage of the axis."""

    name: str
    value: float
    width: float
    is_highlighted: bool


class ScoreRow(NamedTuple):
    """A CV score with its standard error. `kind` selects its color."""

    name: str
    score: float
    standard_error: float
    kind: Literal["model", "method", "submission"]


class Interval(NamedTuple):
    """A score plus and minus its standard error, as percentages of a shared axis."""

    row: ScoreRow
    left: float
    width: float


@dataclass(frozen=True)
class Section:
    """One card of the page.

    Attributes:
        heading: Also the image's alternative text.
        caption: Explains the content, or why there is none.
        image: A data URL, or empty.
        intervals: A chart of scores.
        bars: A bar chart.
        bar_format: Whether the bars' values are scores or fractions.
    """

    heading: str
    caption: str
    image: str = ""
    intervals: Sequence[Interval] = ()
    bars: Sequence[Bar] = ()
    bar_format: Literal["score", "fraction"] = "fraction"


def build_bars(
    values: Mapping[str, float], min_axis_end: float = 0, highlighted_names: Collection[str] = ()
) -> list[Bar]:
    """Return bars for the first `MAX_BAR_COUNT` values. A negative value has no width."""
    axis_end = max([min_axis_end, *values.values()]) or 1
    return [
        Bar(name, value, 100 * max(value, 0) / axis_end, name in highlighted_names)
        for name, value in islice(values.items(), MAX_BAR_COUNT)
    ]


def build_intervals(rows: Sequence[ScoreRow]) -> list[Interval]:
    """Position `rows` on an axis that spans all their intervals."""
    axis_start = min((row.score - row.standard_error for row in rows), default=0)
    axis_end = max((row.score + row.standard_error for row in rows), default=0)
    scale = 100 / (axis_end - axis_start or 1)
    return [
        Interval(
            row,
            left=(row.score - row.standard_error - axis_start) * scale,
            width=2 * row.standard_error * scale,
        )
        for row in rows
    ]
