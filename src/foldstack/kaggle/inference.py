"""The process that a bundled notebook starts: it finds the test table and writes the submission."""

import argparse
import io
import json
import logging
import sys
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from foldstack.data.discovery import find_table
from foldstack.data.ids import IdFormat, align_ids
from foldstack.data.layout import ROW_LABEL_COLUMN
from foldstack.data.readers import read_table
from foldstack.data.text import convert_to_text, rename_like
from foldstack.exceptions import FoldstackError
from foldstack.pipeline.fitted_ensemble import load
from foldstack.storage.files import write_atomic

logger = logging.getLogger(__name__)

MANIFEST_NAME = "foldstack-bundle.json"
MODEL_NAME = "model.foldstack"
PROBE_ROW_COUNT = 1000


@dataclass(frozen=True)
class BundleManifest:
    """The metadata that the notebook reads in addition to the model.

    Attributes:
        slug: The competition's name on Kaggle, which is also its directory's.
        table_names: The local relative paths of the "test" and "sample" tables.
        sample_id_columns: The sample's id columns; empty if rows are paired by position.
        output_columns: The sample's columns that contain predictions.
        file_names: The files that `bundle` wrote to the dataset directory.
    """

    slug: str | None
    table_names: dict[str, str]
    sample_id_columns: list[str]
    output_columns: list[str]
    file_names: list[str]


def read_bundle_manifest(dataset_directory: Path) -> BundleManifest:
    """Return the manifest in a bundle's dataset directory."""
    return BundleManifest(**json.loads((dataset_directory / MANIFEST_NAME).read_bytes()))


def write_submission(
    dataset_directory: Path,
    input_directory: Path,
    output_path: Path,
    test_path: Path | None = None,
    sample_path: Path | None = None,
) -> None:
    """Predict the competition's test table with the bundled model.

    Args:
        dataset_directory: Contains the model and the manifest.
        input_directory: Is searched for the tables. Nothing is written there.
        output_path: The submission to write.
        test_path: Replaces the search for the test table.
        sample_path: Replaces the search for the sample, which supplies the rows' order and ids.

    Raises:
        FoldstackError: The test table is missing or invalid, or its ids are not the sample's.
    """
    manifest = read_bundle_manifest(dataset_directory)
    data_directory = _find_competition_directory(input_directory, manifest.slug)
    test_path = test_path or _find_table(data_directory, "test", manifest.table_names)
    logger.info("Predicting %s.", test_path)
    test = read_table(test_path, ROW_LABEL_COLUMN)
    content = load(dataset_directory / MODEL_NAME).render_submission(test)
    try:
        sample_path = sample_path or _find_table(data_directory, "sample", manifest.table_names)
    except FoldstackError:
        logger.info("No sample submission was found, so the rows are in the test table's order.")
    else:
        content = _align_with_sample(content, read_table(sample_path), manifest)
    write_atomic(output_path, content)
    logger.info("Wrote %s with %d rows.", output_path, len(test))


def write_loaded_packages(model_path: str, test_path: str, output_path: str) -> None:
    """Predict `PROBE_ROW_COUNT` test rows, and write the names of the imported packages."""
    test = read_table(Path(test_path), ROW_LABEL_COLUMN)
    load(model_path).render_submission(test.head(PROBE_ROW_COUNT))
    Path(output_path).write_text("\n".join({name.partition(".")[0] for name in list(sys.modules)}))


def _find_competition_directory(input_directory: Path, slug: str | None) -> Path:
    """Return the directory named `slug`, which Kaggle may mount in a subdirectory."""
    candidates = [input_directory / slug, *input_directory.glob(f"*/{slug}")] if slug else []
    return next(filter(Path.is_dir, candidates), input_directory)


def _find_table(directory: Path, role: str, table_names: dict[str, str]) -> Path:
    """Prefer the name that the table had in training; Kaggle may have extracted or renamed it."""
    if role in table_names and (directory / table_names[role]).exists():
        return directory / table_names[role]
    try:
        return find_table(directory, role)
    except FoldstackError:
        raise FoldstackError(
            f"There is not exactly one {role} table in {directory}. Attach the competition's "
            f"data, or set {role.upper()}_FILE at the top of the notebook."
        ) from None


def _align_with_sample(content: bytes, sample: pd.DataFrame, manifest: BundleManifest) -> bytes:
    """Return the predictions with the sample's row order and copied columns."""
    submission = pd.read_csv(io.BytesIO(content), dtype=str, keep_default_na=False)
    sample = rename_like(sample, submission.columns)
    # Some competitions replace only the test table when they rerun the notebook.
    if len(sample) != len(submission):
        logger.info("The sample's row count differs, so the rows are in the test table's order.")
        return content
    if manifest.sample_id_columns:
        id_format = IdFormat.from_columns(manifest.sample_id_columns)
        row_indices = align_ids(
            id_format.extract_unique_ids(sample, "sample"),
            id_format.extract_unique_ids(submission, "test"),
            "The sample submission",
            "the test table",
        )
        submission = submission.iloc[row_indices].reset_index(drop=True)
    for name in submission.columns.intersection(sample.columns).difference(manifest.output_columns):
        submission[name] = convert_to_text(sample[name])
    return submission.to_csv(index=False, lineterminator="\n").encode()


def main() -> None:
    """Run `write_submission` with the command line's arguments."""
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("dataset_directory", "input_directory", "output_path"):
        parser.add_argument(name, type=Path)
    for name in ("--test-path", "--sample-path"):
        parser.add_argument(name, type=Path)
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    try:
        write_submission(**vars(parser.parse_args()))
    except FoldstackError as error:
        sys.exit(f"Error: {error}")


if __name__ == "__main__":
    main()
