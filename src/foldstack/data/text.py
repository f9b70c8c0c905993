"""Cells and column names as text: missing values, variant normalization and name matching."""

import re
from collections.abc import Iterable

import numpy as np
import pandas as pd
from pandas.api import types

from foldstack.arrays import Array

MISSING_TOKENS = ["", "na", "n/a", "nan", "null", "#n/a", "<na>", "nat"]
# These are valid categories, but among numbers or dates they mean "missing".
PLACEHOLDER_TOKENS = ["none", "?", "-", "--", ".", "\N{EM DASH}", "#div/0!", "#value!", "missing"]
# Above this level count, letter case is likely to be significant, as in generated codes.
MAX_NORMALIZED_LEVEL_COUNT = 200
MAX_CASE_SENSITIVE_LENGTH = 2
MAX_EXACT_INTEGER = 2**53


def convert_to_text(values: pd.Series) -> pd.Series:
    """Return stripped strings: "" for missing values, and "1" for 1.0 in a column of integers."""
    if values.dtype.kind == "f":
        numbers = values.dropna()
        if ((numbers % 1 == 0) & (numbers.abs() < MAX_EXACT_INTEGER)).all():
            values = values.astype("Int64")
    return values.astype("str").fillna("").str.strip()


def is_text(values: pd.Series) -> bool:
    """Return whether `values` has a string or object dtype."""
    return types.is_string_dtype(values.dtype)


def is_non_missing(text: pd.Series) -> pd.Series:
    """Return, for each string, whether it is neither a missing token nor a placeholder."""
    return ~text.str.lower().isin(MISSING_TOKENS + PLACEHOLDER_TOKENS)


def mask_missing(text: pd.Series) -> pd.Series:
    """Replace the missing tokens in `text` with NaN."""
    return text.mask(text.str.lower().isin(MISSING_TOKENS))


def factorize_text(values: pd.Series) -> tuple[Array, pd.Series]:
    """Return each cell's code, and the distinct strings that the codes index."""
    codes, levels = pd.factorize(convert_to_text(values))
    return codes, pd.Series(levels, name=values.name, dtype="str")


def compute_normalized_keys(levels: pd.Series) -> pd.Series:
    """Return keys that are equal for levels that differ only in letter case or typography."""
    keys = levels.str.normalize("NFKC").str.lower().str.rstrip(".")
    keys = keys.str.replace("[\u2018\u2019]", "'", regex=True).str.replace("\u2013", "-")
    is_case_insensitive = (keys.str.len() > MAX_CASE_SENSITIVE_LENGTH) | (keys == "no")
    return keys.where(is_case_insensitive, levels)


def normalize_categories(levels: pd.Series, counts: Array) -> pd.Series:
    """Replace each of the distinct `levels` with its most frequent variant.

    Args:
        levels: Distinct strings.
        counts: The row count of each level, of shape (level_count,).
    """
    if len(levels) > MAX_NORMALIZED_LEVEL_COUNT:
        return levels
    keys = compute_normalized_keys(levels)
    if keys.is_unique:
        return levels
    order = np.argsort(-counts, kind="stable")
    return levels.iloc[order].groupby(keys.iloc[order]).transform("first").reindex(levels.index)


def match_name(name: str, names: Iterable[str]) -> str | None:
    """Return the only one of `names` that equals `name`, ignoring case, spaces and underscores."""
    candidates = list(names)
    if name in candidates:
        return name
    key = _normalize_name(name)
    matches = [candidate for candidate in candidates if _normalize_name(candidate) == key]
    return matches[0] if len(matches) == 1 else None


def rename_like(frame: pd.DataFrame, reference_names: Iterable[str]) -> pd.DataFrame:
    """Rename the columns of `frame` that match one of `reference_names` under `match_name`."""
    expected_names = set(reference_names)
    absent_names = expected_names.difference(frame.columns)
    if not absent_names:
        return frame
    other_names = set(frame.columns) - expected_names
    new_names = {name: match_name(name, absent_names) or name for name in other_names}
    return frame.rename(columns=new_names)


def _normalize_name(name: str) -> str:
    return re.sub(r"[\s_]", "", name.casefold())
