"""The artifact store: one checksummed Parquet file for each finished fit."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from foldstack.arrays import Array
from foldstack.exceptions import FoldstackError
from foldstack.storage.checksums import CHECKSUM_PLACEHOLDER, has_valid_checksum, insert_checksum
from foldstack.storage.cleanup import KEY_PATTERN
from foldstack.storage.files import FORMAT_VERSION, check_format, write_atomic

PARQUET_OPTIONS = {"compression": "zstd", "use_dictionary": False, "write_statistics": False}


@dataclass(frozen=True)
class Artifact:
    """The predictions of one fit, or the loss curves of an early-stopping fit.

    Attributes:
        values: Predictions for the validation rows and then the test rows, of shape
            (row_count, output_count); or losses, of shape (round_count, curve_count).
        validation_indices: The train rows that were predicted; None for loss curves.
        seconds: The duration of the fit.
    """

    values: Array
    validation_indices: Array | None
    seconds: float


class ArtifactStore:
    """Reads and writes artifacts by key and split index.

    Args:
        root: The directory that contains the store.
        train_ids: The id of each train row, stored with its predictions.
        test_ids: The id of each test row.
        fold_indices: The fold of each train row.
        column_names: The names of the prediction columns.

    Attributes:
        written_bytes: The total size of the files that this object has written.
    """

    def __init__(
        self,
        root: Path,
        train_ids: pd.Index,
        test_ids: pd.Index,
        fold_indices: Array,
        column_names: list[str],
    ):
        self.root = root
        self.written_bytes = 0
        self._train_row_count = len(train_ids)
        self._test_row_count = len(test_ids)
        self._fold_indices = fold_indices
        self._column_names = column_names
        # `take` is slow on a column with many chunks.
        ids = pa.array(train_ids.append(test_ids).array)
        self._ids = pa.table([ids], ["id"])["id"].combine_chunks()

    def save(self, key: str, split_index: int, artifact: Artifact) -> None:
        """Write `artifact` atomically."""
        table = self._build_table(key, split_index, artifact)
        sink = pa.BufferOutputStream()
        with pq.ParquetWriter(sink, table.schema, **PARQUET_OPTIONS) as writer:
            writer.write_table(table)
            writer.add_key_value_metadata(
                {
                    "format": str(FORMAT_VERSION),
                    "seconds": f"{artifact.seconds:.4f}",
                    "checksum": CHECKSUM_PLACEHOLDER.decode(),
                }
            )
        path = get_artifact_path(self.root, key, split_index)
        content = insert_checksum(path.name, sink.getvalue().to_pybytes())
        # Only an import cannot be retrained after a power failure.
        write_atomic(path, content, durable=key.startswith("imports/"))
        self.written_bytes += len(content)

    def save_predictions(self, key: str, oof_predictions: Array, test_predictions: Array) -> None:
        """Write the predictions of all folds as split 0. Rows that contain NaN are omitted."""
        row_indices = np.flatnonzero(~np.isnan(oof_predictions[:, 0]))
        values = np.vstack([oof_predictions[row_indices], test_predictions])
        self.save(key, 0, Artifact(values, row_indices, seconds=0))

    def load(self, key: str, split_index: int) -> Artifact | None:
        """Return the artifact, or None if its file is absent, truncated or modified."""
        path = get_artifact_path(self.root, key, split_index)
        try:
            content = path.read_bytes()
        except FileNotFoundError:
            return None
        if not has_valid_checksum(path.name, content):
            return None
        parquet_file = pq.ParquetFile(pa.BufferReader(content))
        metadata = parquet_file.metadata.metadata
        check_format(int(metadata[b"format"]), path)
        seconds = float(metadata[b"seconds"])
        if key.startswith("stopping/"):
            curves = parquet_file.read(use_threads=False).columns
            return Artifact(np.column_stack([curve.to_numpy() for curve in curves]), None, seconds)
        table = parquet_file.read(["row", *self._column_names], use_threads=False)
        row_indices, *columns = (column.to_numpy() for column in table.columns)
        validation_indices = row_indices[row_indices < self._train_row_count]
        return Artifact(np.column_stack(columns), validation_indices, seconds)

    def _build_table(self, key: str, split_index: int, artifact: Artifact) -> pa.Table:
        if artifact.validation_indices is None:
            names = ["loss", *(f"loss_{index}" for index in range(1, artifact.values.shape[1]))]
            return pa.table(list(artifact.values.T), names)
        test_indices = self._train_row_count + np.arange(self._test_row_count)
        row_indices = np.r_[artifact.validation_indices, test_indices].astype(np.int32)
        folds = np.full(len(row_indices), split_index, np.int16)
        if not key.startswith("oof/"):  # One file contains all the folds.
            validation_folds = self._fold_indices[artifact.validation_indices]
            folds = np.r_[validation_folds, np.full(self._test_row_count, -1)]
        index_columns = {
            "id": self._ids.take(row_indices),
            "row": row_indices,
            "fold": folds,
            "is_test": row_indices >= self._train_row_count,
        }
        prediction_columns = dict(zip(self._column_names, artifact.values.T, strict=True))
        return pa.table(index_columns | prediction_columns)


def get_artifact_path(root: Path, key: str, split_index: int) -> Path:
    """Return the file of one artifact.

    Raises:
        FoldstackError: `key` would name a file outside the store.
    """
    if not KEY_PATTERN.fullmatch(key):
        raise FoldstackError(f"{key!r} is not a key of the artifact store.")
    return root / f"{key}-{split_index}.parquet"
