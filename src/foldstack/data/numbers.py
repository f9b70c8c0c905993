"""Parsing numbers in locale-specific and spreadsheet notations."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from foldstack.arrays import Array
from foldstack.data.text import MAX_EXACT_INTEGER, convert_to_text, is_non_missing, is_text
from foldstack.exceptions import FoldstackError

FLOAT_LITERAL_PATTERN = r"[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity)"
# By decimal mark: a number with optional thousands separators.
GROUPED_PATTERNS = {
    ".": r"[-+]?([1-9]\d{0,2}(,\d{3})+|\d+)(\.\d+)?(e[-+]?\d+)?",
    ",": r"[-+]?([1-9]\d{0,2}(\.\d{3})+|\d+)(,\d+)?(e[-+]?\d+)?",
}
# A prefilter that matches every numeric string, with few false positives.
CANDIDATE_PATTERN = r"[^a-df-z]*\d[^a-df-z]*|true|false|[-+]?inf(inity)?"
# A number inside other text, for the re module. A hyphen after a word is not a sign.
EMBEDDED_PATTERN = (
    r"(?:(?<![\w)])-)?(?:[0-9]+(?:[.,][0-9]+)*|(?<![\w.])\.[0-9]+)(?:[eE][-+][0-9]+)?"
)
NOTATION_REPLACEMENTS = (
    ("\N{MINUS SIGN}", "-"),
    (r"^\((.+)\)$|^(.*\d)-$", r"-\1\2"),  # Negative numbers in accounting notation.
    (r"^([-+]?)[$€£¥] ?| ?[$€£¥%]$|^'", r"\1"),
    ("(\\d)[ '\u2019](\\d{3})", r"\1\2"),
)
SAMPLE_ROW_COUNT = 200
SAMPLE_COLUMN_COUNT = 500
MIN_AMBIGUOUS_FRACTION = 0.9
MIN_VALUE_BY_DIGIT_COUNT = np.r_[0, 0, 10.0 ** np.arange(1, 20)]
COMMON_MISSING_TOKENS = pa.array(["", "NA"], pa.large_string())
NULL_STRING = pa.scalar(None, pa.large_string())


def detect_decimal_mark(frame: pd.DataFrame) -> str | None:
    """Return the mark that the unambiguous numbers in `frame` use, or None if there are none."""
    arrays = [
        _convert_to_arrow(values).slice(0, SAMPLE_ROW_COUNT)
        for _, values in frame.iloc[:SAMPLE_ROW_COUNT, :SAMPLE_COLUMN_COUNT].items()
        if is_text(values)
    ]
    if not arrays:
        return None
    cells = pc.utf8_trim_whitespace(pa.concat_arrays(arrays))
    point_count, comma_count = (
        pc.match_substring_regex(cells, f"^(?:{pattern})$").true_count
        for pattern in GROUPED_PATTERNS.values()
    )
    return _choose_decimal_mark(point_count, comma_count)


def cast_to_floats(values: pd.Series) -> Array | None:
    """Return `values` as floats if a direct cast is lossless, else None.

    Most columns take this path, which is far faster than regular expressions.
    """
    cells = _convert_to_arrow(values)
    is_missing = pc.is_in(cells, COMMON_MISSING_TOKENS)
    if is_missing.true_count:
        cells = pc.if_else(is_missing, NULL_STRING, cells)
    try:
        # A failed cast still visits every cell, so a short slice rejects text first.
        if len(cells) > SAMPLE_ROW_COUNT**2:
            cells.slice(0, SAMPLE_ROW_COUNT).cast(pa.float64())
        numbers = cells.cast(pa.float64()).to_numpy(zero_copy_only=False)
    except pa.ArrowInvalid:
        return None
    if (np.abs(numbers) >= MAX_EXACT_INTEGER).any():
        return None
    return None if _may_be_padded(cells, numbers) and has_significant_zeros(cells) else numbers


def has_significant_zeros(cells: pa.Array) -> bool:
    """Return whether `cells` contains codes such as "007" and "07" that are equal as numbers."""
    levels = pc.unique(cells.filter(pc.starts_with(cells, "0"))).to_pylist()
    padded_levels = [level for level in levels if len(level) > 1 and level.isdecimal()]
    if not padded_levels:
        return False
    stripped_levels = {level.lstrip("0") or "0" for level in padded_levels}
    if len(stripped_levels) < len(padded_levels):
        return True
    return pc.is_in(cells, pa.array(stripped_levels, cells.type)).true_count > 0


def normalize_numbers(levels: pd.Series, default_decimal_mark: str | None) -> tuple[pd.Series, str]:
    """Rewrite numbers in the notation that `float` accepts.

    Args:
        levels: Distinct stripped strings.
        default_decimal_mark: The decimal mark to use if `levels` does not determine it.

    Returns:
        The rewritten strings, NaN where a level is not a number; and the decimal mark.

    Raises:
        FoldstackError: `default_decimal_mark` is None and a comma may mark decimals or thousands.
    """
    cells = levels.str.normalize("NFKC").str.lower()
    is_value = is_non_missing(cells)
    if cells[is_value].isin(["true", "false"]).all():
        cells = cells.replace({"true": "1", "false": "0"})
    for pattern, replacement in NOTATION_REPLACEMENTS:
        cells = cells.str.replace(pattern, replacement, regex=True)
    matches = {
        decimal_mark: cells.str.fullmatch(pattern)
        for decimal_mark, pattern in GROUPED_PATTERNS.items()
    }
    matches["."] |= cells.str.fullmatch(FLOAT_LITERAL_PATTERN)
    decimal_mark = (
        _choose_decimal_mark(matches["."].sum(), matches[","].sum()) or default_decimal_mark
    )
    if decimal_mark is None:
        ambiguous = cells[matches[","] & cells.str.contains(",")]
        if len(ambiguous) and matches[","][is_value].mean() > MIN_AMBIGUOUS_FRACTION:
            raise FoldstackError(
                f"In column {levels.name!r}, the comma in {ambiguous.iloc[0]!r} may mark decimals "
                'or thousands. Set `decimal` to "," or "." in competition.toml '
                "(for `new`, --decimal)."
            )
        decimal_mark = "."
    thousands_separator = "," if decimal_mark == "." else "."
    cells = cells.where(matches[decimal_mark]).str.replace(thousands_separator, "")
    return cells.str.replace(decimal_mark, "."), decimal_mark


def _may_be_padded(cells: pa.Array, numbers: Array) -> bool:
    """Return whether `numbers` are integers, one of which has fewer digits than its cell."""
    if (numbers > np.floor(numbers)).any():
        return False
    lengths = pc.binary_length(cells).to_numpy(zero_copy_only=False)
    lengths = np.nan_to_num(lengths).astype(int) if cells.null_count else lengths
    return bool((numbers < MIN_VALUE_BY_DIGIT_COUNT.take(lengths, mode="clip")).any())


def _choose_decimal_mark(point_count: int, comma_count: int) -> str | None:
    if point_count == comma_count:
        return None
    return "." if point_count > comma_count else ","


def _convert_to_arrow(values: pd.Series) -> pa.Array:
    if not isinstance(values.dtype, pd.StringDtype):
        values = convert_to_text(values)
    cells = pa.array(values.array, pa.large_string())
    return cells.combine_chunks() if isinstance(cells, pa.ChunkedArray) else cells
