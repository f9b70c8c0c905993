"""The preprocessors, on tables built without the readers."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.metrics import roc_auc_score
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from support import make_competition, make_tables

from foldstack import FoldstackError
from foldstack.features.count_encoding import CountEncoder
from foldstack.features.extra_statistics import ExtraStatistics
from foldstack.features.neighbor_encoding import NeighborIndex
from foldstack.features.preprocessors import PREPROCESSOR_NAMES, create_preprocessor
from foldstack.features.table import MAX_ONE_HOT_LEVELS, Column, FeatureTable
from foldstack.features.target_encoding import TrainingLabels

# "calendar" needs a date column, and is tested with the trend model.
GENERAL_NAMES = [name for name in PREPROCESSOR_NAMES if name != "calendar"]


def make_table(frame):
    columns = []
    for name, values in frame.items():
        if pd.api.types.is_numeric_dtype(values):
            columns.append(Column(name, name, values.to_numpy(float)))
        else:
            codes, levels = pd.factorize(values, sort=True)
            codes = np.where(codes < 0, np.nan, codes).astype(np.float32)
            columns.append(Column(name, name, codes, levels.to_numpy(object)))
    return FeatureTable(tuple(columns), len(frame))


def fit_preprocessor(name, frame, y, groups=None):
    """Fit on the first `len(y)` rows; return the preprocessor, their output and the other rows."""
    table = make_table(frame)
    preprocessor = create_preprocessor(name)
    train_output = preprocessor.fit_transform(
        table.select_rows(np.arange(len(y))),
        np.array(y, float).reshape(len(y), -1),
        np.arange(len(y)) if groups is None else groups,
        is_binary=False,
    )
    return preprocessor, train_output, table.select_rows(np.arange(len(y), len(frame)))


def encode_frame(name, frame, y, groups=None):
    preprocessor, train_output, new_table = fit_preprocessor(name, frame, y, groups)
    return convert_to_array(train_output), convert_to_array(preprocessor.transform(new_table))


def convert_to_array(output):
    return output.toarray() if hasattr(output, "toarray") else np.asarray(output)


def make_mixed_frame(row_count):
    generator = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "normal": generator.normal(size=row_count),
            "count": generator.poisson(3, row_count).astype(float),
            "small": generator.choice(list("abc"), row_count),
            "large": generator.integers(80, size=row_count).astype(str),
        }
    )
    return frame.mask(generator.random(frame.shape) < 0.05)


@pytest.mark.parametrize("name", GENERAL_NAMES)
def test_unseen_level_is_encoded_as_missing(name):
    frame = pd.DataFrame({"c": ["a", "c"] * 20 + ["b", None, "a", "c"]})
    unseen, missing, *seen = encode_frame(name, frame, [0, 1] * 20)[1].astype(str).tolist()
    assert unseen == missing
    assert name == "none" or unseen not in seen


@pytest.mark.parametrize("name", GENERAL_NAMES)
def test_training_output_is_independent_of_other_rows(name):
    train, test, _ = make_tables()
    train.loc[:5, "a"] = np.nan
    outputs = [
        encode_frame(name, pd.concat([train, other])[["a", "b", "colour"]], train["y"])[0]
        for other in (test, test.assign(a=1e6, colour="pink"))
    ]
    np.testing.assert_array_equal(outputs[0].astype(str), outputs[1].astype(str))


@pytest.mark.parametrize("name", GENERAL_NAMES)
def test_unpickled_preprocessor_transforms_single_rows_like_batches(name, monkeypatch):
    monkeypatch.setattr("foldstack.features.base.BATCH_CELL_COUNT", 1)
    monkeypatch.setattr("foldstack.features.base.MIN_BATCH_ROW_COUNT", 7)
    y = np.eye(3)[np.arange(500) % 3]
    preprocessor, train_output, table = fit_preprocessor(name, make_mixed_frame(520), y)
    expected = convert_to_array(preprocessor.transform(table))
    restored = pickle.loads(pickle.dumps(preprocessor))
    rows = [convert_to_array(restored.transform(table.select_rows([index]))) for index in range(20)]
    np.testing.assert_array_equal(np.concatenate(rows).astype(str), expected.astype(str))
    assert restored.transform(table.select_rows(np.arange(0))).shape == (0, train_output.shape[1])


@pytest.mark.parametrize("name", ["scaled", "dense", "smooth", "splines", "native"])
def test_transform_equals_fit_transform_without_target_encodings(name):
    frame = make_mixed_frame(200).drop(columns="large")
    train_output, new_output = encode_frame(name, pd.concat([frame, frame]), np.arange(200) % 2)
    np.testing.assert_array_equal(new_output, train_output)


@pytest.mark.parametrize("name", sorted(set(GENERAL_NAMES) - {"frame"}))
def test_constant_empty_and_identifier_columns_are_omitted(name):
    frame = pd.DataFrame({"constant": 1.0, "empty": np.nan, "id": np.arange(50).astype(str)})
    train_output, new_output = encode_frame(name, frame, [0, 1] * 20)
    np.testing.assert_array_equal(train_output, np.zeros((40, 1)))
    np.testing.assert_array_equal(new_output, np.zeros((10, 1)))


def test_scaled_matches_scikit_learn():
    frame = pd.DataFrame({"x": [1, 2, 4, 9, 20, 7, np.nan, 3], "c": list("aaabbcab")})
    imputer = SimpleImputer(strategy="median")
    encoder = make_column_transformer((imputer, ["x"]), (OneHotEncoder(), ["c"]))
    scaler = StandardScaler().fit(encoder.fit_transform(frame[:6]))
    actual = np.concatenate(encode_frame("scaled", frame, [0, 1] * 3))
    np.testing.assert_allclose(actual, scaler.transform(encoder.transform(frame)), atol=1e-12)


def test_native_orders_the_codes_of_frequent_levels_first():
    frame = pd.DataFrame({"x": np.arange(300.0), "c": (np.arange(300) % 100).astype(str)})
    preprocessor, matrix, _ = fit_preprocessor("native", frame, np.arange(300) % 2)
    codes = frame["c"].astype("category").cat.codes
    assert preprocessor.categorical_count_ == 1
    np.testing.assert_array_equal(matrix[:, :2].T, [codes.where(codes < 64), frame["x"]])


def test_frame_has_only_the_training_categories():
    frame = pd.DataFrame({"x": [1.0, 2, 3, 4], "c": ["c", "a", "b", "c"]})
    preprocessor, _, table = fit_preprocessor("frame", frame, [0, 1])
    expected = pd.DataFrame({"x": [3.0, 4], "c": pd.Categorical([None, "c"], ["a", "c"])})
    pd.testing.assert_frame_equal(preprocessor.transform(table), expected)


def test_neighbor_encoding_finds_coordinates_and_excludes_the_labels_of_the_group():
    generator = np.random.default_rng(0)
    frame = pd.DataFrame(generator.random((2500, 3)), columns=["east", "other", "north"])
    height = np.sin(25 * frame["east"]) * np.sin(25 * frame["north"])
    groups = np.arange(2400) // 5
    before, new_output = encode_frame("engineered", frame, height[:2400], groups)
    after, _ = encode_frame("engineered", frame, height[:2400] + 0.01 * (groups == 3), groups)
    assert np.corrcoef(new_output[:, -2], height[2400:])[0, 1] > 0.9
    np.testing.assert_array_equal(before[groups == 3, -2], after[groups == 3, -2])
    assert (before[:, -2] != after[:, -2]).any()


def test_target_encoding_excludes_the_labels_of_the_group():
    generator = np.random.default_rng(0)
    frame = pd.DataFrame({"c": generator.integers(40, size=200).astype(str)})
    groups = np.arange(200) // 5
    y = generator.integers(2, size=200)
    before = encode_frame("native", frame, y, groups)[0][:, 1]
    after = encode_frame("native", frame, np.where(groups == 3, 1 - y, y), groups)[0][:, 1]
    np.testing.assert_array_equal(before[groups == 3], after[groups == 3])
    assert (before != after).any()


def make_noise_frame():
    generator = np.random.default_rng(0)
    frame = pd.DataFrame({"c": generator.integers(600, size=3000).astype(str)})
    return frame, generator.integers(2, size=3000)


def test_target_encoding_of_noise_is_uninformative():
    frame, y = make_noise_frame()
    encoding = encode_frame("native", frame, y[:2000])[0][:, 1]
    assert roc_auc_score(y[:2000], encoding) == pytest.approx(0.5, abs=0.05)


def test_booster_on_target_encoded_noise_scores_at_chance():
    frame, y = make_noise_frame()
    result = make_competition(frame.assign(y=y), frame[:5], models=["lightgbm"]).train()
    assert result.cv_score == pytest.approx(0.5, abs=0.04)


def test_levels_beyond_the_one_hot_limit_are_target_encoded(monkeypatch):
    frame = pd.DataFrame({"c": np.repeat(list("abcdefghij"), 40)})
    y = frame["c"].isin(["h", "j"])
    assert encode_frame("dense", frame, y)[0].shape[1] == 10
    monkeypatch.setattr("foldstack.features.column_encoder.MAX_ONE_HOT_CELLS", 4 * len(frame))
    matrix = encode_frame("dense", frame, y)[0]
    assert matrix.shape[1] == 1 + 4
    assert roc_auc_score(y, matrix[:, 0]) == 1


def test_engineered_column_count_respects_the_cell_limit(monkeypatch):
    monkeypatch.setattr("foldstack.features.engineered.MAX_ENGINEERED_CELLS", 8 * 500)
    frame = make_mixed_frame(520)
    y = np.eye(3)[np.arange(500) % 3]
    native_column_count = encode_frame("native", frame, y)[0].shape[1]
    column_counts = [output.shape[1] for output in encode_frame("engineered", frame, y)]
    assert column_counts == [native_column_count + 8] * 2


def test_unknown_encoding_suggests_the_closest_name():
    with pytest.raises(FoldstackError, match="Did you mean 'scaled'"):
        create_preprocessor("scale")


def add_extra_statistics(frame, targets, is_binary=False):
    """Fit on the first `len(targets)` rows, and return the columns of the others by name."""
    table = make_table(frame)
    extra_table = table.select_rows(np.arange(len(targets)))
    statistics = ExtraStatistics().fit(extra_table, targets, is_binary=is_binary)
    output = statistics.transform(table.select_rows(np.arange(len(targets), len(frame))))
    return {column.name: column.values for column in output.columns}


@pytest.mark.parametrize("values", [["a", "b", None, "unseen"], [1.0, 2.0, np.nan, 1.5]])
def test_extra_statistics_are_smoothed_means_of_equal_values(values):
    frame = pd.DataFrame({"c": [values[0]] * 30 + [values[1]] * 10 + [None] * 10 + values})
    targets = np.eye(2)[[1] * 30 + [0] * 15 + [1] * 5]
    columns = add_extra_statistics(frame, targets, is_binary=True)
    expected = [(30 + 7) / 40, (0 + 7) / 20, (5 + 7) / 20, 0.7]
    np.testing.assert_allclose(columns["c (extra mean)"], expected, rtol=1e-6)


def test_extra_statistics_bin_numbers_that_do_not_repeat():
    x = np.random.default_rng(0).normal(size=1100)
    columns = add_extra_statistics(pd.DataFrame({"x": x}), np.abs(x[:1000, None]))
    assert np.corrcoef(columns["x (extra mean)"], np.abs(x[1000:]))[0, 1] > 0.9


def test_extra_statistics_cover_each_class_of_informative_columns():
    frame = pd.DataFrame({"c": list("ab") * 20, "constant": 1.0, "absent": np.nan})
    frame["id"] = np.arange(40).astype(str)
    columns = add_extra_statistics(frame, np.eye(3)[np.arange(30) % 3])
    assert list(columns) == [*frame, "c (extra mean 1)", "c (extra mean 2)", "c (extra mean 3)"]


def make_code_frame(row_count=4000):
    """Return two integer codes with random effects, a quantity, and the target."""
    generator = np.random.default_rng(0)
    frame = pd.DataFrame(generator.integers(400, size=(row_count, 3)), columns=["u", "v", "size"])
    effects = generator.normal(size=(2, 400))
    noise = generator.normal(size=row_count)
    return frame, effects[0, frame["u"]] + effects[1, frame["v"]] + frame["size"] / 100 + noise


def test_codes_converts_integer_identifiers_and_keeps_quantities():
    frame, y = make_code_frame()
    frame.loc[3999, ["u", "v"]] = 1000
    preprocessor, matrix, new_table = fit_preprocessor("codes", frame, y[:3999])
    assert preprocessor.categorical_count_ == 2
    np.testing.assert_array_equal(matrix[:, 2], frame["size"][:3999])
    assert preprocessor.transform(new_table).tolist() == [[-1, -1, frame["size"][3999]]]


def test_codes_keeps_integers_without_level_effects():
    frame, y = make_code_frame()
    shuffled_y = np.random.default_rng(1).permutation(y)
    assert fit_preprocessor("codes", frame, shuffled_y)[0].categorical_count_ == 0


def test_count_encoding_counts_the_other_training_rows():
    codes = np.array([0, 0, 0, 1, 1, 2, -1, -1])
    encoder = CountEncoder()
    assert encoder.fit_transform([codes], len(codes)).tolist() == [[2, 2, 2, 1, 1, 0, 0, 0]]
    assert encoder.transform(np.array([[0, 2, -1]])).tolist() == [[3, 1, 0]]


def test_neighbor_index_equals_brute_force_on_the_other_inner_folds():
    generator = np.random.default_rng(0)
    points, targets = generator.normal(size=(200, 4)), generator.normal(size=(200, 2))
    labels = TrainingLabels(targets, np.arange(200) // 10)
    distances = cdist(points, points)
    distances[labels.inner_folds[:, None] == labels.inner_folds] = np.inf
    expected = targets.T[:, distances.argsort(axis=1)[:, :3]]
    np.testing.assert_allclose(NeighborIndex(3).fit_query(points, labels).targets, expected, 1e-6)


def test_neighbors_of_a_single_group_are_missing():
    labels = TrainingLabels(np.ones((20, 1)), np.zeros(20))
    neighbors = NeighborIndex(3).fit_query(np.arange(40.0).reshape(20, 2), labels)
    assert np.isnan(neighbors.distances).all()
    assert np.isnan(neighbors.targets).all()


def test_retrieval_recovers_cluster_targets_and_excludes_the_labels_of_the_group():
    generator = np.random.default_rng(0)
    clusters = generator.integers(1000, size=6100)
    points = generator.normal(size=(1000, 6))[clusters] + generator.normal(0, 0.02, (6100, 6))
    frame = pd.DataFrame(points, columns=list("abcdef"))
    y = generator.normal(size=1000)[clusters]
    groups = np.arange(6000) // 5
    nearest_target_index = -5
    before, new_output = encode_frame("engineered", frame, y[:6000], groups)
    after, _ = encode_frame("engineered", frame, y[:6000] + 1e-4 * (groups == 3), groups)
    assert np.corrcoef(new_output[:, nearest_target_index], y[6000:])[0, 1] > 0.95
    np.testing.assert_array_equal(before[groups == 3, -5:], after[groups == 3, -5:])


def test_codes_of_grouped_rows_need_no_target_statistics():
    frame, y = make_code_frame()
    frame["u"] = frame["u"].astype(str)
    preprocessor, matrix, _ = fit_preprocessor("codes", frame, y, groups=np.arange(4000) // 4)
    assert preprocessor.categorical_count_ == 1
    assert len(np.unique(matrix[:, 0])) == MAX_ONE_HOT_LEVELS
    np.testing.assert_array_equal(matrix[:, 1:3], frame[["v", "size"]])
