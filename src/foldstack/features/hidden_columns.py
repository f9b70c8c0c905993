"""Track the id and group columns, which are hidden from models, through renaming by user code."""

from collections.abc import Collection

import pandas as pd

from foldstack.data.text import match_name
from foldstack.features.comparison import contains_values


def get_hidden_columns(
    split_type: str, split_by: str | None, id_column: str | None, frame: pd.DataFrame
) -> set[str]:
    """Return the columns that user code receives and models do not.

    They are `id_column`, unless it contains dates, and `split_by`, unless the split is "time".
    """
    names = set()
    if id_column is not None and not (id_column in frame and frame[id_column].dtype.kind == "M"):
        names.add(id_column)
    if split_by is not None and split_type != "time":
        names.add(match_name(split_by, frame.columns) or split_by)
    return names


def find_renamed_columns(
    frame: pd.DataFrame, output: pd.DataFrame, hidden_names: Collection[str]
) -> set[str]:
    """Return the new columns of `output` that repeat a hidden column of `frame`.

    Args:
        frame: The input of a feature function or transformer.
        output: Its output, in the same row order.
        hidden_names: The columns of `frame` that are hidden from models.
    """
    is_hidden = frame.columns.isin(list(hidden_names))
    hidden, visible = frame.loc[:, is_hidden], frame.loc[:, ~is_hidden]
    return {
        name
        for name in output.columns.difference(frame.columns)
        if contains_values(hidden, output[name]) and not contains_values(visible, output[name])
    }
