"""Small seeded competitions, and helpers that use only the public interface."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd

import foldstack

ROOT = Path(__file__).parent.parent
FOLDSTACK_COMMAND = [sys.executable, "-m", "foldstack"]
DEFAULT_METRICS = {"binary": "roc_auc", "multiclass": "log_loss", "regression": "rmse"}
TEST_ROW_COUNT = 30


def make_tables(target_type="binary", row_count=120, seed=0):
    """Return train, test and sample tables whose target depends on `a`, `b` and `colour`."""
    generator = np.random.default_rng(seed)
    total_row_count = row_count + TEST_ROW_COUNT
    frame = pd.DataFrame(
        {
            "id": [f"r{index:03}" for index in range(total_row_count)],
            "a": generator.normal(size=total_row_count).round(3),
            "b": generator.normal(size=total_row_count).round(3),
            "colour": generator.choice(["red", "green", "blue"], total_row_count),
        }
    )
    noise = generator.normal(0, 0.7, total_row_count)
    signal = 2 * frame["a"] - frame["b"] + (frame["colour"] == "red") + noise
    y = {
        "binary": (signal > 0).astype(int),
        "multiclass": pd.qcut(signal, 3, labels=["low", "mid", "top"]).astype(str),
        "regression": (signal + 20).round(3),
    }[target_type]
    train = frame[:row_count].assign(y=y[:row_count])
    test = frame[row_count:].reset_index(drop=True)
    placeholders = {"low": 0, "mid": 0, "top": 1} if target_type == "multiclass" else {"y": 0}
    return train, test, test[["id"]].assign(**placeholders)


def write_tables(directory, train, test, sample):
    directory.mkdir(parents=True, exist_ok=True)
    for name, table in (("train", train), ("test", test), ("sample_submission", sample)):
        table.to_csv(directory / f"{name}.csv", index=False)
    return directory


def write_competition(directory, target_type="binary", tables=None, **settings):
    """Write a competition directory that trains quickly. A setting of None is omitted."""
    write_tables(directory / "input", *(tables or make_tables(target_type)))
    defaults = {
        "metric": DEFAULT_METRICS[target_type],
        "folds": 3,
        "models": ["linear", "knn"],
        "trials": 1,
    }
    lines = [
        f"{name} = {json.dumps(value)}\n"
        for name, value in (defaults | settings).items()
        if value is not None
    ]
    (directory / "competition.toml").write_text("".join(lines))
    return directory


def make_competition(train, test, sample=None, **settings):
    """Return a `Competition` on DataFrames that trains one linear model."""
    defaults = {"metric": "roc_auc", "folds": 3, "models": ["linear"], "trials": 1}
    return foldstack.Competition(train=train, test=test, sample=sample, **defaults | settings)


def read_stored_predictions(output_directory, model_name):
    """Read one model's OOF and test predictions with pandas alone."""
    paths = sorted(Path(output_directory, "oof", model_name).glob("*.parquet"))
    table = pd.concat(pd.read_parquet(path) for path in paths)
    return table[~table["is_test"]].sort_values("row"), table[table["is_test"]]


def replace_in_file(path, old_text, new_text):
    assert old_text in path.read_text()
    path.write_text(path.read_text().replace(old_text, new_text, 1))


def run_cli(*arguments, **options):
    command = [*FOLDSTACK_COMMAND, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=150, **options)
