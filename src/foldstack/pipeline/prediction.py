"""Predict a file with a saved model."""

from pathlib import Path

from foldstack.exceptions import FoldstackError
from foldstack.pipeline.fitted_ensemble import find_table_path, load, read_rows
from foldstack.storage.files import write_atomic


def predict_rows(table_path: Path, model_path: Path, output_path: Path) -> int:
    """Write the predictions for `table_path` in the submission's format, in the file's row order.

    Returns:
        The number of rows.

    Raises:
        FoldstackError: The table or the model is invalid, or `output_path` is one of the inputs.
    """
    table_path = find_table_path(table_path)
    if output_path.resolve() in (table_path.resolve(), model_path.resolve()):
        raise FoldstackError(f"{output_path} is an input of this command. Choose another output.")
    ensemble = load(model_path)
    frame = read_rows(table_path)
    write_atomic(output_path, ensemble.render_submission(frame))
    return len(frame)
