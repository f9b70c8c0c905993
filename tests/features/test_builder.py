import pickle
from dataclasses import astuple
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.preprocessing import StandardScaler, TargetEncoder
from support import make_tables

from foldstack import FoldstackError
from foldstack.config import Settings
from foldstack.data.row_groups import build_row_groups
from foldstack.data.splits import create_splits
from foldstack.features.builder import FeatureBuilder, get_hidden_columns
from foldstack.features.feature_sets import FeatureFrames, FeatureSet

ALL_SPLITS = range(4)


def make_frames(has_extra=False, has_test=True):
    train, test, _ = make_tables()
    extra = make_tables(row_count=10, seed=1)[0] if has_extra else None
    y = pd.concat([train, extra])["y"].to_numpy()
    extra = None if extra is None else extra.drop(columns="y")
    return train.drop(columns="y"), extra, test if has_test else test[:0], y


def make_builder(train, extra, test, y, column_types=None):
    settings = Settings(folds=3)
    row_groups = build_row_groups(settings, train, extra, test, None)
    splits = create_splits(settings, y[: len(train)], row_groups)
    frames = FeatureFrames(train, extra, test, "id")
    hidden_columns = get_hidden_columns(settings.split, settings.split_by, "id", train)
    return FeatureBuilder(frames, y, splits, hidden_columns, 0, column_types or {})


def get_columns(builder, feature_set, split_index=0):
    table = builder.build(feature_set, [split_index])[split_index].labelled
    return {column.name: column for column in table.columns}


def add_ranks(rows):
    return rows.assign(rank=rows["a"].rank(), is_positive=rows["a"] > 0).sort_values("b")


class BatchTransformer:
    """Its output depends on the batch, on the index and on the global generator."""

    def fit(self, rows, y):
        self.labelled_count_ = len(y)
        return self

    def transform(self, rows):
        rows = rows.assign(
            centred=rows["a"] - rows["a"].mean(),
            noise=np.random.rand(len(rows)) + rows.index,
            labelled_count=self.labelled_count_,
        )
        return pd.get_dummies(rows, columns=["colour"])


ENCODER = make_column_transformer(
    (TargetEncoder(), ["colour"]), (StandardScaler(), ["a"]), remainder="passthrough"
)
FEATURE_SETS = [
    FeatureSet("base"),
    FeatureSet("function", (add_ranks,)),
    FeatureSet("transformer", (), (ENCODER,)),
    FeatureSet("both", (add_ranks,), (BatchTransformer(),)),
]


@pytest.mark.parametrize("has_extra", [False, True])
@pytest.mark.parametrize("feature_set", FEATURE_SETS, ids=lambda feature_set: feature_set.name)
def test_fitted_feature_set_reproduces_the_test_tables(feature_set, has_extra):
    train, extra, test, y = make_frames(has_extra)
    builder = make_builder(train, extra, test, y)
    fitted = builder.get_fitted_feature_set(feature_set, ALL_SPLITS)
    assert fitted.is_row_wise == (not feature_set.functions)
    tables = fitted.transform(test)
    for split_index, features in builder.build(feature_set, ALL_SPLITS).items():
        np.testing.assert_equal(astuple(tables[split_index]), astuple(features.test))
    single_row = fitted.transform(test[:1])[0]
    assert [column.name for column in single_row.columns] == list(get_columns(builder, feature_set))


def test_fitted_feature_set_without_functions_pickles_without_training_rows():
    train, extra, test, y = make_frames()
    fitted = make_builder(train, extra, test, y).get_fitted_feature_set(
        FeatureSet("base"), ALL_SPLITS
    )
    content = pickle.dumps(fitted)
    tables = pickle.loads(content).transform(test)
    assert fitted.is_row_wise
    assert b"r001" not in content
    assert tables[0] is tables[3]
    np.testing.assert_array_equal(tables[0].columns[0].values, test["a"])


def test_unchanged_columns_are_shared():
    builder = make_builder(*make_frames())
    columns = [
        get_columns(builder, feature_set, split_index)["b"]
        for feature_set in (FEATURE_SETS[0], FEATURE_SETS[1], FEATURE_SETS[3])
        for split_index in ALL_SPLITS
    ]
    assert all(column is columns[0] for column in columns)


def test_splits_are_built_on_demand_and_once():
    row_counts = []

    class CountingTransformer:
        def fit(self, rows, y):
            row_counts.append(len(rows))
            return self

        def transform(self, rows):
            return rows

    builder = make_builder(*make_frames())
    feature_set = FeatureSet("counted", (), (CountingTransformer(),))
    builder.build(feature_set, [0, 1])
    builder.get_fitted_feature_set(feature_set, [0, 1])
    assert row_counts == [80, 80]
    builder.build(feature_set, [3])
    assert row_counts == [80, 80, 120]


def test_function_prefixes_are_computed_once():
    calls = []

    def record_call(rows):
        calls.append(list(rows))
        return rows

    train, extra, test, _ = make_frames()
    frames = FeatureFrames(train, extra, test, "id")
    frames.compute([record_call])
    frame = frames.compute([record_call, add_ranks])
    assert calls == [["id", "a", "b", "colour"]]
    assert frame.test["id"].tolist() == test["id"].tolist()


def test_feature_function_cannot_modify_its_input():
    def overwrite_value(rows):
        rows.loc[0, "a"] = 9.0
        return rows

    train, extra, test, _ = make_frames()
    frames = FeatureFrames(train, extra, test, "id")
    assert frames.compute([overwrite_value]).labelled["a"][0] == 9
    assert frames.compute([]).labelled["a"][0] == train["a"][0]


def test_extra_rows_are_marked():
    train, extra, test, _ = make_frames(has_extra=True)
    rows = FeatureFrames(train, extra, test, "id").compute([]).rows
    assert rows["is_extra"].tolist() == [0] * 120 + [1] * 10 + [0] * 30


@pytest.mark.parametrize(("uses_extra_rows", "expected"), [(True, 90), (False, 80)])
def test_transformers_use_extra_rows_on_request(uses_extra_rows, expected):
    builder = make_builder(*make_frames(has_extra=True))
    feature_set = FeatureSet("batch", (), (BatchTransformer(),), uses_extra_rows)
    assert get_columns(builder, feature_set)["labelled_count"].values[0] == expected


@pytest.mark.parametrize("feature_set", FEATURE_SETS, ids=lambda feature_set: feature_set.name)
def test_features_are_built_without_test_rows(feature_set):
    features = make_builder(*make_frames(has_test=False)).build(feature_set, [3])[3]
    assert (features.labelled.row_count, features.test.row_count) == (120, 0)
    assert len(features.test.columns) == len(features.labelled.columns)


def test_id_is_a_feature_only_if_it_is_a_date():
    train, extra, test, y = make_frames()
    base_feature_set = FeatureSet("base")
    assert list(get_columns(make_builder(train, extra, test, y), base_feature_set)) == [
        "a",
        "b",
        "colour",
    ]
    days = pd.date_range("2020-01-01", periods=150)
    builder = make_builder(train.assign(id=days[:120]), extra, test.assign(id=days[120:]), y)
    assert "id (weekday)" in get_columns(builder, base_feature_set)


@pytest.mark.parametrize(("split", "expected"), [("column", {"id", "K"}), ("time", {"id"})])
def test_split_by_column_is_hidden_unless_it_contains_times(split, expected):
    frame = pd.DataFrame({"id": ["a"], "K": [1.0]})
    assert get_hidden_columns(split, "k", "id", frame) == expected


def test_column_types_apply_to_label_free_columns():
    builder = make_builder(*make_frames(), column_types={"b": "category"})
    assert get_columns(builder, FeatureSet("base"))["b"].levels is not None


def test_feature_set_without_features_is_rejected():
    with pytest.raises(FoldstackError, match="no feature"):
        make_builder(*make_frames()).build(FeatureSet("id", (lambda rows: rows[["id"]],)), [0])


def test_feature_function_error_reports_its_file_and_line():
    feature_set = FeatureSet("broken", (lambda rows: rows["absent"],))
    message = rf"{Path(__file__).name}, line \d+: KeyError: 'absent'"
    with pytest.raises(FoldstackError, match=message):
        make_builder(*make_frames()).build(feature_set, [0])
