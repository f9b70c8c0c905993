"""Fit a model's preprocessor on one split, and encode the split's rows."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from foldstack.arrays import Array
from foldstack.data.splits import CVSplits
from foldstack.data.target import Target
from foldstack.execution.fitted_pipeline import FittedEncoder
from foldstack.features.builder import SplitFeatures
from foldstack.features.extra_statistics import ExtraStatistics
from foldstack.features.preprocessors import create_preprocessor, get_matrix_byte_count
from foldstack.models.model import ExtraUsage


@dataclass(frozen=True)
class EncodedSplit:
    """The matrices of one split. A matrix without rows is None.

    Attributes:
        encoder: Produced the matrices.
        train_indices: The indices of the labelled rows in `train`.
        estimator_cache: Has the lifetime of the matrices; see `FitContext.cache`.
    """

    encoder: FittedEncoder
    train_indices: Array
    train: Any
    validation: Any
    test: Any
    estimator_cache: dict[Any, Any] = field(default_factory=dict)

    @property
    def byte_count(self) -> int:
        """The memory size of the matrices."""
        matrices = (self.train, self.validation, self.test)
        return sum(get_matrix_byte_count(matrix) for matrix in matrices if matrix is not None)


def encode_split(
    features: SplitFeatures,
    splits: CVSplits,
    split_index: int,
    target: Target,
    y: Array,
    encoding: str,
    extra_usage: ExtraUsage,
) -> EncodedSplit:
    """Fit the preprocessor named `encoding` on the split's training rows.

    Args:
        features: The feature tables of this split.
        splits: All splits.
        split_index: The split to encode.
        target: The dataset's target.
        y: The labels of the train and extra rows, on the training scale.
        encoding: The preprocessor's name.
        extra_usage: How the model uses the extra rows.
    """
    train_indices, validation_indices = splits.splits[split_index]
    is_extra = train_indices >= len(splits.fold_indices)
    is_binary = target.kind == "binary"
    extra_statistics = None
    if extra_usage == "statistics" and is_extra.any():
        extra_indices = train_indices[is_extra]
        extra_statistics = ExtraStatistics().fit(
            features.labelled.select_rows(extra_indices),
            _encode_targets(target, y[extra_indices]),
            is_binary=is_binary,
        )
    if extra_usage != "rows":
        train_indices = train_indices[~is_extra]

    is_stopping_only = split_index >= splits.fold_count and split_index != splits.refit_index
    test_row_count = 0 if is_stopping_only else features.test.row_count
    encoder = FittedEncoder(encoding, extra_statistics, create_preprocessor(encoding))
    train_matrix = encoder.preprocessor.fit_transform(
        encoder.add_extra_statistics(features.labelled.select_rows(train_indices)),
        _encode_targets(target, y[train_indices]),
        splits.groups[train_indices],
        is_binary=is_binary,
        total_row_count=len(train_indices) + len(validation_indices) + test_row_count,
    )
    validation_matrix = encoder.transform(features.labelled.select_rows(validation_indices))
    test_matrix = encoder.transform(features.test) if test_row_count else None
    return EncodedSplit(encoder, train_indices, train_matrix, validation_matrix, test_matrix)


def _encode_targets(target: Target, y: Array) -> Array:
    """Return class indicators, or numbers that float32 target encodings can resolve."""
    encoded_y = target.encode_as_predictions(y)
    if target.is_classification:
        return encoded_y
    scale = encoded_y.std(axis=0)
    return (encoded_y - encoded_y.mean(axis=0)) / np.where(scale > 0, scale, 1)
