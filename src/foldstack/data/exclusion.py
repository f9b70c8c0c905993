"""Apply the `exclude_rows` setting to the train table."""

import logging
from collections.abc import Sequence

import numpy as np
import pandas as pd

from foldstack.arrays import Array
from foldstack.data.schema import Schema
from foldstack.exceptions import FoldstackError, format_count, format_values

logger = logging.getLogger(__name__)


def exclude_rows(
    train: pd.DataFrame, ids: pd.Index, selector: str | Sequence[str | int], schema: Schema
) -> pd.DataFrame:
    """Return `train` without the selected rows, and log their count.

    Args:
        train: The raw train table. Its index labels are preserved.
        ids: The id of each row.
        selector: A pandas query on the parsed columns, the target included, or a list of ids.
        schema: An unfitted schema, which parses the columns in the query.

    Raises:
        FoldstackError: The query is invalid, or an id is not in `ids`.
    """
    if isinstance(selector, str):
        is_excluded = _evaluate_query(train, selector, schema)
    else:
        is_excluded = _match_ids(ids, [str(row_id) for row_id in selector])
    excluded_count = int(is_excluded.sum())
    logger.info(f"Excluding {format_count(excluded_count, 'train row')} by `exclude_rows`.")
    return train[~is_excluded]


def _evaluate_query(train: pd.DataFrame, query: str, schema: Schema) -> Array:
    referenced_names = [name for name in train.columns if name in query]
    frame = schema.fit_transform({"train": train.reset_index(drop=True)}, referenced_names)["train"]
    try:
        result = frame.eval(query, engine="python", local_dict={}, global_dict={})
    except Exception as error:  # pandas raises many exception types for an invalid expression.
        raise FoldstackError(f"`exclude_rows` = {query!r} cannot be evaluated: {error}") from None
    if not (isinstance(result, pd.Series) and result.dtype.kind == "b"):
        raise FoldstackError(
            f"`exclude_rows` = {query!r} must be a condition on the train columns, such as "
            '"price > 1000", or a list of ids.'
        )
    return result.to_numpy(bool, na_value=False)


def _match_ids(ids: pd.Index, excluded_ids: list[str]) -> Array:
    unknown_ids = pd.Index(excluded_ids, dtype="str").difference(ids)
    if len(unknown_ids) > 0:
        raise FoldstackError(
            f"`exclude_rows` has ids that the train table lacks: {format_values(unknown_ids)}."
        )
    return np.asarray(ids.isin(excluded_ids))
