import random

import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator, TransformerMixin, clone
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.feature_selection import SelectKBest
from sklearn.model_selection import KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler, TargetEncoder
from support import make_competition, make_tables

from foldstack import Model
from foldstack.features.cross_fitting import cross_fit_transformer
from foldstack.features.seeding import clone_with_seed
from foldstack.features.transformers import apply_function

ROW_COUNT = 200
NUMERIC_COLUMNS = ["a", "b", "c", "d"]


@pytest.fixture
def frame():
    generator = np.random.default_rng(0)
    frame = pd.DataFrame(generator.normal(size=(ROW_COUNT, 4)), columns=NUMERIC_COLUMNS)
    return frame.assign(key=generator.integers(80, size=ROW_COUNT).astype(str))


@pytest.fixture
def y():
    return np.random.default_rng(1).integers(2, size=ROW_COUNT)


class MeanEncoder:
    def fit(self, rows, y):
        self.means_ = y.groupby(rows["key"]).mean()
        self.counts_ = rows["key"].value_counts()
        return self

    def transform(self, rows):
        keys = rows["key"]
        return pd.DataFrame(
            {"mean": keys.map(self.means_).fillna(0.5), "count": keys.map(self.counts_).fillna(0)}
        )


class MixinEncoder(MeanEncoder, TransformerMixin, BaseEstimator):
    def get_feature_names_out(self, input_features=None):
        return np.array(["mean", "count"])


class ChainingEncoder(MeanEncoder):
    def fit_transform(self, rows, y):
        return self.fit(rows, y).transform(rows)


class LeaveOneOutEncoder(MeanEncoder):
    def fit_transform(self, rows, y):
        output = self.fit(rows, y).transform(rows)
        return output.assign(mean=(output["mean"] * output["count"] - y) / output["count"])


def combine_transformers(*steps):
    return make_column_transformer(*steps, verbose_feature_names_out=False)


def create_one_hot_encoder():
    return OneHotEncoder(sparse_output=False)


def compute_features(transformer, frame, y, groups=None, seed=0):
    groups = np.arange(len(frame)) if groups is None else groups
    return cross_fit_transformer(transformer, frame, y, groups, seed)[1]


@pytest.mark.parametrize(
    "transformer",
    [
        MeanEncoder(),
        MixinEncoder(),
        ChainingEncoder(),
        make_pipeline(MixinEncoder(), StandardScaler(with_mean=False, with_std=False)),
        combine_transformers((MixinEncoder(), ["key"]), (TargetEncoder(), ["key"])),
        combine_transformers((MixinEncoder(), ["key"]), (create_one_hot_encoder(), ["key"])),
    ],
    ids=["basic", "mixin", "chaining", "pipeline", "with_target_encoder", "with_one_hot"],
)
def test_row_label_does_not_leak_into_its_features(transformer, frame, y):
    features = compute_features(transformer, frame, y)
    flipped_y = np.where(np.arange(ROW_COUNT) == 7, 1 - y, y)
    flipped_features = compute_features(transformer, frame, flipped_y)
    assert flipped_features["mean"][7] == features["mean"][7]
    assert not flipped_features["mean"].equals(features["mean"])
    assert abs(np.corrcoef(features["mean"], y)[0, 1]) < 0.25
    assert features["count"].tolist() == frame.groupby("key")["key"].transform("size").tolist()


def test_cross_fitting_keeps_the_signal(frame):
    y = frame["key"].astype(int).to_numpy() % 2
    assert np.corrcoef(compute_features(MeanEncoder(), frame, y)["mean"], y)[0, 1] > 0.8


def test_cross_fitting_withholds_the_labels_of_the_whole_group(frame, y):
    groups = frame["key"].astype(int).to_numpy()
    assert (compute_features(MeanEncoder(), frame, y, groups)["mean"] == 0.5).all()


def test_grouped_rows_replace_the_inner_folds_of_the_transformer(frame):
    groups = frame["key"].astype(int).to_numpy()
    group_labels = np.random.default_rng(2).integers(2, size=groups.max() + 1)[groups]
    encoded = compute_features(TargetEncoder(), frame[["key"]], group_labels, groups)["key"]
    # Each inner fit lacks the row's whole group, so it returns its own mean label.
    assert encoded.nunique() <= 5
    assert abs(np.corrcoef(encoded, group_labels)[0, 1]) < 0.4


def test_leakage_free_fit_transform_output_is_unchanged(frame, y):
    expected = LeaveOneOutEncoder().fit_transform(frame, pd.Series(y))
    pd.testing.assert_frame_equal(compute_features(LeaveOneOutEncoder(), frame, y), expected)


@pytest.mark.parametrize(
    ("transformer", "columns"),
    [
        (PCA(1), NUMERIC_COLUMNS),
        (PCA(3), NUMERIC_COLUMNS),
        (SelectKBest(k=2), NUMERIC_COLUMNS),
        (create_one_hot_encoder(), ["key"]),
        (make_pipeline(create_one_hot_encoder(), SelectKBest(k=5)), ["key"]),
    ],
    ids=["pca_1", "pca_3", "selector", "one_hot", "one_hot_selector"],
)
def test_fit_dependent_columns_keep_their_values(transformer, columns, frame, y):
    expected = clone(transformer).fit_transform(frame[columns], y)
    np.testing.assert_allclose(compute_features(transformer, frame[columns], y), expected)


class NoiseTransformer:
    def __init__(self, random_state=None):
        self.random_state = random_state

    def fit(self, rows, y):
        self.offset_ = np.random.default_rng(self.random_state).random() + random.random()
        return self

    def transform(self, rows):
        return rows.assign(noise=self.offset_ + np.random.rand(len(rows)))


@pytest.mark.parametrize(
    "transformer",
    [
        NoiseTransformer(),
        combine_transformers((TargetEncoder(), ["key"])),
        combine_transformers((TargetEncoder(cv=KFold(shuffle=True)), ["key"])),
    ],
    ids=["global_state", "default_folds", "nested_splitter"],
)
def test_unseeded_transformer_depends_only_on_the_seed(transformer, frame, y):
    first, second, other = (compute_features(transformer, frame, y, seed=s) for s in (0, 0, 1))
    assert first.equals(second)
    assert not first.equals(other)


def test_seeding_changes_neither_the_original_nor_an_explicit_seed():
    pipeline = make_pipeline(PCA(random_state=7), TargetEncoder(cv=KFold(shuffle=True)))
    seeded = clone_with_seed(pipeline, 3)
    assert (seeded[0].random_state, seeded[1].cv.random_state) == (7, 3)
    assert pipeline[1].cv.random_state is None


def test_feature_function_is_seeded_and_global_state_is_restored(frame):
    def add_noise(rows):
        return rows.assign(noise=np.random.rand(len(rows)) + random.random())

    np.random.seed(5)
    assert apply_function(add_noise, frame).equals(apply_function(add_noise, frame))
    assert np.random.rand() == np.random.RandomState(5).rand()


class ColumnRecorder(BaseEstimator):
    recorded_names = set()

    def fit(self, frame, y):
        self.recorded_names.update(frame.columns)
        return self

    def predict(self, frame):
        return np.zeros(len(frame))


@pytest.mark.parametrize(
    ("user_code", "expected"),
    [
        (
            {"features": lambda rows: rows.rename(columns={"id": "key"})},
            {"a", "b", "colour"},
        ),
        (
            {
                "fold_features": make_column_transformer(
                    (StandardScaler(), ["a"]), remainder="passthrough"
                )
            },
            {"standardscaler__a", "remainder__b", "remainder__colour"},
        ),
    ],
)
def test_renamed_id_and_group_columns_stay_hidden(user_code, expected):
    train, test, _ = make_tables("regression")
    train, test = (table.assign(store=table.index // 4) for table in (train, test))
    ColumnRecorder.recorded_names.clear()
    models = [Model("recorder", ColumnRecorder(), encoding="frame")]
    settings = {"metric": "rmse", "split": "group", "split_by": "store", "id": "id"}
    make_competition(train, test, models=models, **settings, **user_code).train()
    assert ColumnRecorder.recorded_names == expected
