"""Write a seeded synthetic case for run.py, to measure how foldstack scales."""

import argparse
import json
from pathlib import Path

import numpy as np
import pandas as pd

MISSING_FRACTION = 0.1


def generate_table(
    row_count: int, column_count: int, class_count: int, level_count: int
) -> pd.DataFrame:
    """Return a table with balanced classes in `target`, and missing values in one column.

    A third of the columns are categorical. The first of them has `level_count` levels.
    """
    generator = np.random.default_rng(0)
    categorical_count = column_count // 3
    X = generator.normal(size=(row_count, column_count - categorical_count)).astype(np.float32)
    frame = pd.DataFrame(X.round(3)).add_prefix("number_")
    signal = X[:, 0] + np.sin(2 * X[:, 1]) + 0.7 * X[:, 2] * X[:, 3] + np.abs(X[:, 4])
    signal += X[:, 5:12].sum(axis=1) / 4
    for index in range(categorical_count):
        cardinality = level_count if index == 0 else 3 + 4 * (index % 10)
        codes = generator.integers(cardinality, size=row_count)
        frame[f"category_{index}"] = np.char.add("level_", codes.astype(str))
        level_effects = np.random.default_rng(index).normal(0, 0.6 / (1 + index), cardinality)
        signal += level_effects[codes]
    frame["number_1"] = frame["number_1"].mask(generator.random(row_count) < MISSING_FRACTION)
    noise = generator.normal(size=row_count)
    frame["target"] = pd.qcut(signal + noise, class_count, labels=False)
    return frame.rename_axis("id")


def write_case(directory: Path, train: pd.DataFrame, test: pd.DataFrame, class_count: int) -> None:
    """Write the five files of a case. `test` includes the target."""
    if class_count == 2:
        task_type, metric = "binary", "roc_auc"
        prediction_columns = ["target"]
    else:
        task_type, metric = "multiclass", "log_loss"
        prediction_columns = list(map(str, range(class_count)))
    directory.mkdir(parents=True, exist_ok=True)
    train.to_csv(directory / "train.csv")
    test.drop(columns="target").to_csv(directory / "test.csv")
    test["target"].to_csv(directory / "answers.csv")
    pd.DataFrame(0, test.index, prediction_columns).to_csv(directory / "sample_submission.csv")
    task = {"id": "id", "target": "target", "task": task_type, "metric": metric}
    (directory / "task.json").write_text(json.dumps(task))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--rows", type=int, default=600_000, help="train rows; test has half")
    parser.add_argument("--columns", type=int, default=30)
    parser.add_argument("--classes", type=int, default=2)
    parser.add_argument("--levels", type=int, default=200, help="of the first categorical column")
    arguments = parser.parse_args()

    total_row_count = arguments.rows + arguments.rows // 2
    frame = generate_table(total_row_count, arguments.columns, arguments.classes, arguments.levels)
    train, test = frame[: arguments.rows], frame[arguments.rows :]
    write_case(arguments.directory, train, test, arguments.classes)


if __name__ == "__main__":
    main()
