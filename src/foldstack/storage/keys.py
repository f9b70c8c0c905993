"""Every cache key. A key hashes all inputs of its stored result, so a cache hit is never stale.

rows key      ids, labels and folds: which predictions can be paired and stacked
training key  the rows key, every split, the weights and the training loss
data key      the training key and the input files: which experiments are listed together
fit key       the training key, the feature values, the estimator, the seed and the versions
trial key     the fit key and a trial's parameters: names the predictions of its splits
stopping key  the fit key, the parameters and the round limit: names its loss curves
model key     the fit key and the search space: whether an experiment matches the current code
study key     the model key and the budget: names the Optuna study
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import astuple, fields
from pathlib import Path
from typing import Any

import pandas as pd

from foldstack.arrays import Array
from foldstack.data.splits import CVSplits
from foldstack.data.target import Target
from foldstack.features.table import Column, FeatureTable
from foldstack.storage.hashing import compute_digest, get_library_versions, hash_path


def hash_sources(sources: Mapping[str, Path | pd.DataFrame]) -> dict[str, str]:
    """Return a hash of each input table."""
    return {
        role: hash_path(source) if isinstance(source, Path) else _hash_frame(source)
        for role, source in sources.items()
    }


def _hash_frame(frame: pd.DataFrame) -> str:
    # Object cells may be lists, which pandas cannot hash.
    object_columns = frame.columns[frame.dtypes == object]  # noqa: E721
    hashable_frame = frame.astype(dict.fromkeys(object_columns, "str"))
    return compute_digest(list(frame), pd.util.hash_pandas_object(hashable_frame).to_numpy())


def compute_rows_key(
    train_ids: pd.Index, test_ids: pd.Index, y: Array, classes: tuple[str, ...], folds: Array
) -> str:
    """Hash the train rows' ids, labels and folds. Stored imports depend on this exact value."""
    id_hashes = [
        pd.util.hash_array(ids.to_numpy(), categorize=False) for ids in (train_ids, test_ids)
    ]
    return compute_digest(id_hashes, y, classes, folds)


def compute_splits_key(splits: CVSplits) -> str:
    """Hash the row indices of every split."""
    return compute_digest([tuple(split) for split in splits.splits], splits.groups)


def compute_training_key(
    rows_key: str, splits_key: str, y: Array, sample_weight: Array | None, target: Target
) -> str:
    """Hash the inputs common to all fits. `y` and `sample_weight` include the extra rows."""
    return compute_digest(rows_key, splits_key, y, sample_weight, target.kind, astuple(target))


def compute_data_key(
    training_key: str, source_hashes: Mapping[str, str], data_settings: object
) -> str:
    """Hash the training key, the input files other than the sample, and `data_settings`."""
    table_hashes = {role: value for role, value in source_hashes.items() if role != "sample"}
    return compute_digest(training_key, table_hashes, data_settings)


class FeatureHasher:
    """Hashes feature tables by value. A column that tables share is hashed once."""

    def __init__(self) -> None:
        # The column is kept, so that its id cannot be reused.
        self._keys_by_id: dict[int, tuple[Column, str]] = {}

    def compute_key(self, tables: Iterable[FeatureTable]) -> str:
        """Return the key of `tables`, in their order."""
        column_keys = [[self._hash_column(column) for column in table.columns] for table in tables]
        return compute_digest(column_keys)

    def _hash_column(self, column: Column) -> str:
        if id(column) not in self._keys_by_id:
            values = [_hash_if_text_array(getattr(column, field.name)) for field in fields(column)]
            self._keys_by_id[id(column)] = column, compute_digest(values)
        return self._keys_by_id[id(column)][1]


def _hash_if_text_array(value: Any) -> Any:
    """Replace an array of strings by their hashes, which is far faster to digest."""
    is_text_array = getattr(value, "dtype", None) == object  # noqa: E721
    return pd.util.hash_array(value, categorize=False) if is_text_array else value


def compute_fit_key(
    training_key: str, features_key: str, estimator_state: object, seed: int, device: str | None
) -> str:
    """Hash all inputs of a fit, except its trial's parameters and its split."""
    versions = get_library_versions()
    return compute_digest(training_key, features_key, estimator_state, seed, device, versions)


def compute_trial_key(model_name: str, fit_key: str, params: Mapping[str, Any]) -> str:
    """Return the artifact key of a trial's predictions."""
    return f"oof/{model_name}/{compute_digest(fit_key, params)}"


def compute_stopping_key(
    model_name: str, fit_key: str, params: Mapping[str, Any], max_rounds: int
) -> str:
    """Return the artifact key of a trial's loss curves. Truncated curves are never stored."""
    return f"stopping/{model_name}/{compute_digest(fit_key, params, max_rounds)}"


def compute_model_key(fit_key: str, search_definition: object) -> str:
    """Hash the fit key with `search_definition`, which defines the model's trials."""
    return compute_digest(fit_key, search_definition)


def compute_study_key(
    model_key: str, initial_params: Sequence[Mapping[str, Any]], time_budget: float | None
) -> str:
    """Hash the model key with the budget, on which the initial parameters depend."""
    return compute_digest(model_key, initial_params, time_budget)
