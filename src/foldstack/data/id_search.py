"""Find the test columns whose joined values are the sample submission's ids."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from foldstack.arrays import Array
from foldstack.data.ids import KEY_SEPARATOR, IdFormat, normalize_id
from foldstack.data.text import convert_to_text
from foldstack.exceptions import FoldstackError

PROBE_ROW_COUNT = 30
MAX_SEARCH_STEPS = 500_000


def find_id_format(
    sample_ids: pd.Series, test: pd.DataFrame, required_columns: Sequence[str] = ()
) -> IdFormat | None:
    """Return the format that produces `sample_ids` from the rows of `test`, or None.

    Args:
        sample_ids: Strings such as "17", "test_17" or "3_12_2021-05-21".
        test: The raw test table.
        required_columns: The only acceptable columns, in order. Empty to search all columns.

    Raises:
        FoldstackError: Several formats match, and they pair the rows differently.
    """
    keys = pd.Index(sample_ids.map(normalize_id))
    if len(keys) != len(test) or not keys.is_unique:
        return None
    search = _PrefixSearch(keys, test[list(required_columns)] if required_columns else test)
    matches = []
    for id_format in search.generate_formats():
        if required_columns and id_format.columns != tuple(required_columns):
            continue
        sample_indices = keys.get_indexer(id_format.format_ids(test).map(normalize_id))
        if np.array_equal(np.sort(sample_indices), np.arange(len(keys))):
            matches.append((id_format, sample_indices))
    if not matches:
        return None
    id_format, sample_indices = _select_match(matches, test.columns)
    return _infer_exact_affixes(id_format, test, sample_ids.iloc[sample_indices].tolist())


class _PrefixSearch:
    """A depth-first search over sequences of columns and literal tokens.

    A sequence is extended only while it yields a prefix of some sample id for every probe row.
    """

    def __init__(self, keys: pd.Index, test: pd.DataFrame) -> None:
        self._sorted_keys = sorted(keys)
        self._literals = set(self._sorted_keys[0].split())
        for key in self._sorted_keys:
            self._literals.intersection_update(key.split())
        probe_indices = np.unique(np.linspace(0, len(test) - 1, PROBE_ROW_COUNT).astype(int))
        probe_cells = test.iloc[probe_indices].astype("str").to_numpy(object, na_value="")
        self._probe_count = len(probe_indices)
        self._column_tokens = {
            name: [normalize_id(cell) for cell in cells]
            for name, cells in zip(test.columns, probe_cells.T, strict=True)
        }
        self._remaining_steps = MAX_SEARCH_STEPS

    def generate_formats(self) -> Iterator[IdFormat]:
        """Yield each format that maps the probe rows to distinct sample ids."""
        return self._extend_prefixes([""] * self._probe_count, (), ("",))

    def _extend_prefixes(
        self, prefixes: list[str], columns: tuple[str, ...], affixes: tuple[str, ...]
    ) -> Iterator[IdFormat]:
        is_complete = all(self._find_next_key(prefix) == prefix for prefix in prefixes)
        if columns and is_complete and len(set(prefixes)) == len(prefixes):
            yield IdFormat(columns, (*affixes[:-1], affixes[-1].removesuffix(KEY_SEPARATOR)))
        for name, tokens in self._column_tokens.items():
            if name not in columns and (extended := self._append_tokens(prefixes, tokens)):
                yield from self._extend_prefixes(
                    extended, (*columns, name), (*affixes, KEY_SEPARATOR)
                )
        for literal in sorted(self._literals):
            if extended := self._append_tokens(prefixes, [f"{literal} "] * self._probe_count):
                last_affix = affixes[-1] + literal + KEY_SEPARATOR
                yield from self._extend_prefixes(extended, columns, (*affixes[:-1], last_affix))

    def _append_tokens(self, prefixes: list[str], tokens: list[str]) -> list[str] | None:
        self._remaining_steps -= 1
        if self._remaining_steps < 0:
            return None
        extended_prefixes = []
        for prefix, token in zip(prefixes, tokens, strict=True):
            extended = prefix + token
            if not token or not self._find_next_key(extended).startswith(extended):
                return None
            extended_prefixes.append(extended)
        return extended_prefixes

    def _find_next_key(self, prefix: str) -> str:
        index = bisect_left(self._sorted_keys, prefix)
        return self._sorted_keys[index] if index < len(self._sorted_keys) else ""


def _select_match(
    matches: list[tuple[IdFormat, Array]], test_columns: pd.Index
) -> tuple[IdFormat, Array]:
    first_format, first_indices = min(matches, key=lambda match: len(match[0].columns))
    for id_format, sample_indices in matches:
        column_indices = test_columns.get_indexer(id_format.columns)
        # Agreement in both the row order and the column order is not a coincidence.
        is_in_order = (np.diff(sample_indices) > 0).all() and (np.diff(column_indices) > 0).all()
        if is_in_order and len(id_format.columns) == len(first_format.columns):
            return id_format, sample_indices
    for id_format, sample_indices in matches:
        if not np.array_equal(sample_indices, first_indices):
            raise FoldstackError(
                f"The sample's ids could be the test columns {list(first_format.columns)} or "
                f"{list(id_format.columns)}, which pair the rows differently. "
                "Set `id` to the correct column list (for `new`, --id A,B)."
            )
    return first_format, first_indices


def _infer_exact_affixes(
    id_format: IdFormat, test: pd.DataFrame, expected_ids: list[str]
) -> IdFormat:
    """Return `id_format` with the sample's separators, if they reproduce `expected_ids` exactly."""
    values = [convert_to_text(test[name]).iloc[-1] for name in id_format.columns]
    affixes = []
    remainder = expected_ids[-1]
    for value in values:
        affix, _, remainder = remainder.partition(value)
        affixes.append(affix)
    exact_format = IdFormat(id_format.columns, (*affixes, remainder))
    return exact_format if exact_format.format_ids(test).tolist() == expected_ids else id_format
