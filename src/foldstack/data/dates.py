"""Parsing dates: the field order, the century of two-digit years, and dates stored as numbers."""

import re
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from foldstack.arrays import Array
from foldstack.data.text import convert_to_text
from foldstack.exceptions import FoldstackError

WEEKDAY_PATTERN = r"(?:[a-z]{3,9},? )?"
MONTH_PATTERN = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
YEAR_LAST_PATTERN = r"(\d\d?)[-/.](\d\d?)[-/.](?:\d{4}|\d\d)"
DATE_PATTERN = (
    rf"{WEEKDAY_PATTERN}(\d{{4}}[-/.]\d\d?[-/.]\d\d?|{YEAR_LAST_PATTERN}"
    rf"|\d\d?[- ]{MONTH_PATTERN}[- ,]+\d{{2,4}}|{MONTH_PATTERN} \d\d?,? \d{{4}})"
    r"(,?[ t]\d\d?:\d\d.*)?"
)
# Groups: the text before a two-digit year, the year, and the text after it.
SHORT_YEAR_PATTERN = (
    rf"^({WEEKDAY_PATTERN}\d\d?(?:[-/.]\d\d?[-/.]|[- ]{MONTH_PATTERN}[- ,]+))(\d\d)(\D.*|)$"
)
MAX_DAY = 31
MAX_MONTH = 12
CENTURY = 100
# Spreadsheets read two-digit years as 1930 to 2029.
DEFAULT_FIRST_YEAR = 1930
MAX_INFERRED_YEAR = 2049
COMPACT_DATE_RANGE = (1900_01_01, 2100_01_01)
UNIX_SECONDS_RANGE = (631_152_000, 2**31)  # 1990 to 2038
UNIX_UNITS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}


def match_dates(levels: pd.Series) -> pd.Series:
    """Return, for each string, whether it has the form of a date."""
    return levels.str.lower().str.fullmatch(DATE_PATTERN)


@dataclass(frozen=True)
class DateFormat:
    """The date format of one column.

    Attributes:
        day_first: Whether 01/02/2024 is in February. None if the column has no such dates.
        first_year: Two-digit years are in the 100 years from this one. None if there are none.
    """

    day_first: bool | None = None
    first_year: int | None = None

    @classmethod
    def infer(cls, levels: pd.Series, day_first: bool | None) -> Self | None:
        """Return the format of the strings in `levels`, or None if they are codes.

        Args:
            levels: Strings that satisfy `match_dates`.
            day_first: The field order to use if `levels` does not determine it.

        Raises:
            FoldstackError: The field order is inconsistent or ambiguous.
        """
        year_last = levels[levels.str.match(YEAR_LAST_PATTERN + r"\b")]
        if len(year_last):
            first_max, second_max = year_last.str.extract(YEAR_LAST_PATTERN).astype(int).max()
            if max(first_max, second_max) > MAX_DAY:
                return None
            day_first = _infer_day_first(year_last, first_max, second_max, day_first)
        short_years = _split_short_years(levels)[1].astype(int).to_numpy()
        return cls(day_first, _infer_first_year(short_years) if len(short_years) else None)

    def parse(self, levels: pd.Series) -> pd.Series:
        """Return naive datetimes, in UTC where there is an offset; NaT for other strings."""
        text = self._expand_years(levels[match_dates(levels)])
        dates = pd.to_datetime(text, format="ISO8601", errors="coerce", utc=True)
        dates = dates.astype("datetime64[us, UTC]")
        is_year_last = text.str.contains(r"\b\d\d?[-/.]\d\d?[-/.]\d{4}")
        if self.day_first is None and (is_year_last & dates.isna()).any():
            date_format = self.infer(text[is_year_last], None)
            is_day_first = bool(date_format and date_format.day_first)
        else:
            is_day_first = bool(self.day_first)
        # The field order does not apply to dates that start with the year.
        for is_selected, day_first in ((is_year_last, is_day_first), (~is_year_last, False)):
            remaining = text[is_selected & dates.isna()]
            if len(remaining):
                dates = dates.fillna(_parse_non_iso_dates(remaining, day_first))
        return dates.dt.tz_localize(None).reindex(levels.index)

    def _expand_years(self, text: pd.Series) -> pd.Series:
        parts = _split_short_years(text)
        if parts.empty:
            return text
        first_year = self.first_year or DEFAULT_FIRST_YEAR
        years = first_year + (parts[1].astype(int) - first_year) % CENTURY
        return (parts[0] + years.astype("str") + parts[2]).reindex(text.index).fillna(text)


def detect_numeric_date_unit(numbers: Array) -> str | None:
    """Return "yyyymmdd" or a Unix time unit if all the finite `numbers` are such dates."""
    low, high = float(numbers.min()), float(numbers.max())
    if COMPACT_DATE_RANGE[0] <= low and high <= COMPACT_DATE_RANGE[1]:
        is_valid = (numbers % 1 == 0).all() and convert_to_dates(numbers, "yyyymmdd").notna().all()
        return "yyyymmdd" if is_valid else None
    for unit, scale in UNIX_UNITS_PER_SECOND.items():
        if UNIX_SECONDS_RANGE[0] <= low / scale and high / scale <= UNIX_SECONDS_RANGE[1]:
            return unit
    return None


def convert_to_dates(numbers: Array, unit: str) -> pd.Series:
    """Return `numbers` as datetimes, for a `unit` from `detect_numeric_date_unit`."""
    values = pd.Series(numbers, dtype=float)
    if unit == "yyyymmdd":
        return pd.to_datetime(convert_to_text(values), format="%Y%m%d", errors="coerce")
    return pd.to_datetime(values, unit=unit, errors="coerce")


def _parse_non_iso_dates(text: pd.Series, day_first: bool) -> pd.Series:
    # One format for all cells is far faster than per-cell inference, so it is tried first.
    common_format = guess_datetime_format(text.iloc[0], day_first) or "mixed"
    dates = pd.to_datetime(
        text, format=common_format, dayfirst=day_first, errors="coerce", utc=True
    )
    dates = dates.astype("datetime64[us, UTC]")
    remaining = text[dates.isna()]
    return dates.fillna(
        pd.to_datetime(remaining, format="mixed", dayfirst=day_first, errors="coerce", utc=True)
    )


def _split_short_years(text: pd.Series) -> pd.DataFrame:
    short_dates = text[text.str.match(SHORT_YEAR_PATTERN, case=False)]
    return short_dates.str.extract(SHORT_YEAR_PATTERN, flags=re.IGNORECASE)


def _infer_day_first(
    levels: pd.Series, first_max: int, second_max: int, default: bool | None
) -> bool:
    if min(first_max, second_max) > MAX_MONTH:
        raise FoldstackError(
            f"In column {levels.name!r}, some dates are day-first and others month-first. "
            "Use one date format, or list the column under `drop` in competition.toml."
        )
    if max(first_max, second_max) > MAX_MONTH:
        return bool(first_max > MAX_MONTH)
    if default is None:
        raise FoldstackError(
            f"In column {levels.name!r}, {levels.iloc[0]!r} may be day-first or "
            "month-first. Set `day_first` to true or false in competition.toml "
            "(for `new`, --day-first or --month-first)."
        )
    return default


def _infer_first_year(short_years: Array) -> int:
    """Start a 100-year window in a gap between the years, so that it splits no run of years."""
    years = np.unique(DEFAULT_FIRST_YEAR + (short_years - DEFAULT_FIRST_YEAR) % CENTURY)
    preceding_gaps = np.diff(years, prepend=years[-1] - CENTURY)
    if 2 * preceding_gaps[0] >= preceding_gaps.max():
        return DEFAULT_FIRST_YEAR
    index = preceding_gaps.argmax()
    first_year = int(years[index] - preceding_gaps[index] // 2)
    last_year = years[index - 1] + CENTURY
    return first_year - CENTURY if last_year > MAX_INFERRED_YEAR else first_year
