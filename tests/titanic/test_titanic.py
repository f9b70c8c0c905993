"""The Titanic's features, group rule, post-processing and solution.json."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import ROOT

from foldstack import Competition, Predictions, config, titanic
from foldstack.data.dataset import load_dataset
from foldstack.data.discovery import find_tables
from foldstack.data.splits import build_splits
from foldstack.evaluation.metrics import METRICS
from foldstack.features.builder import FeatureBuilder
from foldstack.features.feature_sets import FeatureFrames, FeatureSet
from foldstack.pipeline.user_code import load_user_code
from foldstack.storage.hashing import hash_file
from foldstack.titanic.features import GroupSurvivalTransformer, features
from foldstack.titanic.models import GroupRule, adjust

TITANIC_DIRECTORY = Path(titanic.__file__).parent
SETTINGS = config.Settings(metric="accuracy", id="PassengerId", target="Survived", folds=10)
TABLE_PATHS = find_tables(TITANIC_DIRECTORY / "data", SETTINGS)


@pytest.fixture(scope="module")
def dataset():
    return load_dataset(TABLE_PATHS, SETTINGS, METRICS["accuracy"].requirements)


@pytest.fixture(scope="module")
def frames(dataset):
    return FeatureFrames(dataset.train, None, dataset.test, dataset.id_column)


@pytest.fixture(scope="module")
def splits(dataset, frames):
    frame = frames.compute((features,))
    return build_splits(SETTINGS, dataset, frame.labelled, frame.test)


def build_feature_matrix(frames, y, splits, split_index):
    """Return one split's features for the train rows, followed by the test rows."""
    builder = FeatureBuilder(frames, y, splits, {"PassengerId"}, 0, {})
    feature_set = FeatureSet("titanic", (features,), (GroupSurvivalTransformer(),))
    split_features = builder.build(feature_set, [split_index])[split_index]
    tables = (split_features.labelled, split_features.test)
    blocks = [np.column_stack([column.values for column in table.columns]) for table in tables]
    return np.vstack(blocks)


def flip_labels(y, row_indices):
    flipped_y = y.copy()
    flipped_y[row_indices] ^= 1
    return flipped_y


def test_training_row_features_exclude_own_label(dataset, frames, splits):
    train_indices = splits.splits[0].train_indices
    is_grouped = frames.compute((features,)).labelled["group"].notna().to_numpy()
    grouped_indices = train_indices[is_grouped[train_indices]]
    expected = build_feature_matrix(frames, dataset.y, splits, 0)
    has_changed_other_rows = False
    for row_index in [*grouped_indices[::8], *train_indices[:5]]:
        matrix = build_feature_matrix(frames, flip_labels(dataset.y, row_index), splits, 0)
        np.testing.assert_array_equal(matrix[row_index], expected[row_index])
        has_changed_other_rows |= not np.array_equal(matrix, expected, equal_nan=True)
    assert has_changed_other_rows


def test_fold_features_exclude_validation_labels(dataset, frames, splits):
    for split_index in range(splits.fold_count):
        flipped_y = flip_labels(dataset.y, splits.splits[split_index].validation_indices)
        np.testing.assert_array_equal(
            build_feature_matrix(frames, flipped_y, splits, split_index),
            build_feature_matrix(frames, dataset.y, splits, split_index),
        )


def test_group_rule_on_synthetic_passengers():
    passengers = [
        ("Aa, Mrs. A", "female", 3, "100", False),  # Training row.
        ("Bb, Mrs. B", "female", 2, "200", True),  # Training row.
        ("Aa, Miss. C", "female", 3, "101", False),
        ("Bb, Master. D", "male", 2, "200", True),
        ("Bb, Mr. E", "male", 2, "200", False),
        ("Cc, Miss. Nanny", "female", 3, "101", False),
        ("Dd, Miss. Alone", "female", 3, "300", True),
        ("Ee, Mrs. F", "female", 3, "400", False),
        ("Ee, Master. G", "male", 3, "400", False),
    ]
    frame = pd.DataFrame(passengers, columns=["Name", "Sex", "Pclass", "Ticket", "Survived"])
    y = frame.pop("Survived").astype(int)
    frame = features(frame.assign(Embarked="S", SibSp=0, Parch=0, Fare=1.0, Age=9.0, Cabin=None))
    test_frame = GroupSurvivalTransformer().fit(frame[:2], y[:2]).transform(frame[2:])
    assert GroupRule().predict(test_frame).tolist() == y[2:].tolist()


def test_adjust_overrides_group_rule_only_at_fixed_thresholds():
    stack_probabilities = np.array([0.95, 0.90, 0.89, 0.09, 0.08, 0.01])
    rule_probabilities = np.array([0.2, 0.2, 0.2, 0.8, 0.8, 0.8])
    new = Predictions(stack_probabilities, {"group_rule": rule_probabilities}, None)
    assert adjust(None, new).tolist() == [0.95, 0.90, 0.2, 0.8, 0.08, 0.01]


def test_training_writes_reproducible_submission(tmp_path, capsys):
    (tmp_path / "competition.toml").write_text('base = "foldstack.titanic"')
    competition = Competition(tmp_path)
    result = competition.train(trials=1, models=["group_rule", "linear", "knn"])
    assert list(result.submission) == ["PassengerId", "Survived"]
    assert len(result.submission) == 418
    assert set(result.submission["Survived"]) == {"0", "1"}
    assert result.cv_score > 0.82
    assert "post-processing changes" in result.summary.lower()
    assert competition.reproduce()
    assert "never scored" in capsys.readouterr().out


def test_solution_record_is_tuned_stack_of_current_code_and_data():
    record = json.loads((ROOT / "solution.json").read_text())
    data_hashes = {role: hash_file(path) for role, path in TABLE_PATHS.items()}
    assert record["inputs"]["data"] == data_hashes
    assert record["inputs"]["code"] == load_user_code([TITANIC_DIRECTORY]).compute_hashes()
    assert record["level2"]["method"] == "stack"
    assert record["level2"]["params"]
    assert len({member["model"] for member in record["members"] if member["weight"]}) >= 3
    assert all(member["retrain"] for member in record["members"])
