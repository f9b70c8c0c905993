"""File formats and column contents, from the input files to the CV score."""

import zipfile

import numpy as np
import pandas as pd
import pytest
from support import make_competition, make_tables, write_competition

import foldstack
from foldstack.config import Settings
from foldstack.data.dataset import load_dataset
from foldstack.evaluation.metrics import find_metric

ROW_COUNT = 200


def test_file_format_does_not_change_submission(tmp_path):
    for name in ("uncompressed", "compressed"):
        write_competition(tmp_path / name)
    input_directory = tmp_path / "compressed" / "input"
    with zipfile.ZipFile(input_directory / "train.csv.zip", "w") as archive:
        archive.write(input_directory / "train.csv", "train.csv")
    partition_directory = input_directory / "tables" / "test"
    partition_directory.mkdir(parents=True)
    test = make_tables()[1]
    test[:10].to_parquet(partition_directory / "part-0.parquet")
    test[10:].to_parquet(partition_directory / "part-1.parquet")
    (input_directory / "train.csv").unlink()
    (input_directory / "test.csv").unlink()
    expected = foldstack.Competition(tmp_path / "uncompressed").train().csv
    assert foldstack.Competition(tmp_path / "compressed").train().csv == expected


def test_every_column_type_trains(tmp_path):
    def add_columns(table):
        indices = np.arange(len(table))
        return table.rename(columns={"a": "a,b", "b": "x[0]", "colour": "年龄"}).assign(
            flag=np.array([True, False, None])[indices % 3],
            day=pd.Timestamp(2024, 1, 1) + pd.to_timedelta(indices, "D"),
            text=[f"the item {index} is, they say,\nfine" for index in indices],
            code=[f"c{index % 50}" for index in indices],
            empty=np.nan,
            extreme=np.array([np.inf, -np.inf, 1e300, 1])[indices % 4],
        )

    train, test, sample = make_tables()
    tables = add_columns(train), add_columns(test), sample
    write_competition(tmp_path, tables=tables, models=["linear", "lightgbm"])
    result = foldstack.Competition(tmp_path).train()
    assert result.cv_score > 0.8
    assert "failed" not in str(result.summary)


@pytest.mark.parametrize(
    "format_cell",
    [
        pytest.param(lambda value: "<0" if value < 0 else f"{value:.3f}", id="censored"),
        pytest.param(
            lambda value: "never" if value < 0 else "" if value < 0.5 else f"{value:.3f}",
            id="token",
        ),
        pytest.param(lambda value: f"{value * 1e4 + 5e4:,.0f} mi.", id="unit"),
        pytest.param(lambda value: str(9 * 10**18 + int(value > 0)), id="large_integer"),
        pytest.param(lambda value: [value, 1.0], id="list"),
        pytest.param(
            lambda value: f"it was {'great' if value > 0 else 'awful'} {abs(value)} times",
            id="free_text",
        ),
    ],
)
def test_formatted_cells_yield_predictive_features(format_cell):
    values = np.random.default_rng(0).normal(size=ROW_COUNT).tolist()
    train = pd.DataFrame({"x": list(map(format_cell, values)), "y": np.greater(values, 0) * 1})
    assert make_competition(train, train[["x"]]).train().cv_score > 0.97


def test_feature_function_receives_floats_despite_rare_unparsed_token():
    train, test, sample = make_tables()
    train["a"] = train["a"].astype(str).mask(train.index == 0, "unknown")
    dtypes = []

    def record_dtype(rows):
        dtypes.append(rows["a"].dtype)
        return rows

    make_competition(train, test, sample, features=record_dtype).train()
    assert set(dtypes) == {np.dtype(float)}


def test_target_uses_decimal_mark_of_train_table():
    train, test, _ = make_tables()
    sources = {"train": train.assign(a="0,5", y=["2.893", "7"] * 60), "test": test}
    dataset = load_dataset(sources, Settings(), find_metric("rmse", None).requirements)
    assert dataset.y[:2].tolist() == [2893, 7]
