"""Loading, validating and filtering a competition's tables."""

import logging

import numpy as np
import pandas as pd
import pytest
from support import make_tables

from foldstack.config import Settings
from foldstack.data.dataset import load_dataset
from foldstack.evaluation.metrics import find_metric
from foldstack.exceptions import FoldstackError

TRAIN, TEST, SAMPLE = make_tables()
FEATURE_COLUMNS = ["id", "a", "b", "colour"]


@pytest.fixture(autouse=True)
def capture_info_logs(caplog):
    caplog.set_level(logging.INFO, "foldstack")


def load_tables(train=TRAIN, test=TEST, sample=SAMPLE, extra=None, metric="roc_auc", **settings):
    tables = {"train": train, "test": test, "sample": sample, "extra": extra}
    sources = {role: table for role, table in tables.items() if table is not None}
    return load_dataset(sources, Settings(**settings), find_metric(metric).requirements)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"train": TRAIN.assign(id="x")}, "train table has duplicate ids"),
        ({"test": TEST.assign(id="x")}, "test table has duplicate ids"),
        ({"train": TRAIN.drop(columns="y")}, "target is missing"),
        ({"test": TEST.drop(columns="a"), "train_only": []}, "lacks the column 'a'"),
        ({"train": TRAIN.assign(y=1)}, "one class only"),
        ({"train": TRAIN.assign(y="")}, "0 labelled rows"),
        ({"train": TRAIN[:5]}, "the minimum is 6"),
        ({"sample": SAMPLE[1:]}, "lacks ids"),
        ({"sample": SAMPLE[["id"]]}, "needs an id column and an output column"),
        ({"extra": TEST}, "extra table has no target column 'y'"),
        ({"extra": TRAIN.assign(y="yes")}, "Use the same labels"),
        ({"weight": "a"}, "must be non-negative"),
        ({"drop": ["color"]}, "Did you mean 'colour'"),
        ({"id": "key"}, "no id column 'key'"),
        ({"test": None}, "Set `target`"),
        ({"train": TRAIN.assign(y=TRAIN["colour"]), "metric": "rmse"}, "needs a numeric target"),
        ({"train": TRAIN.assign(y=TRAIN["colour"]), "metric": "f1"}, "Choose f1_macro"),
        ({"train": TRAIN.assign(y=TRAIN["a"]), "metric": "msle"}, "non-negative target"),
        ({"exclude_rows": "size > 1"}, "cannot be evaluated.*size"),
        ({"exclude_rows": "a + 1"}, "must be a condition"),
        ({"exclude_rows": ["r999"]}, "lacks: 'r999'"),
    ],
)
def test_invalid_input_is_rejected(arguments, message):
    with pytest.raises(FoldstackError, match=message):
        load_tables(**arguments)


def test_train_only_columns_are_reported_and_are_not_features(caplog):
    dataset = load_tables(TRAIN.assign(absent=1, empty=TRAIN["y"]), TEST.assign(empty="n/a"))
    assert list(dataset.train) == list(dataset.test) == FEATURE_COLUMNS
    assert dataset.train_only_columns == ["absent", "empty"]
    assert "absent from the test table: 'absent'" in caplog.text
    assert "empty in the test table: 'empty'" in caplog.text


def test_sparse_column_that_is_empty_in_test_by_chance_is_a_feature():
    sparse_values = np.where(TRAIN.index < 3, 1.0, np.nan)
    assert "sparse" in load_tables(TRAIN.assign(sparse=sparse_values), TEST.assign(sparse="")).train


def test_dropped_columns_and_weights_are_not_features():
    dataset = load_tables(TRAIN.assign(w=2), TEST.assign(w=1), weight="w", drop=["b"])
    assert list(dataset.train) == ["id", "a", "colour"]
    assert load_tables(TRAIN.assign(w=2), sample=None, weight="w").target.name == "y"


def test_train_may_lack_the_id_and_headers_may_differ_in_case():
    dataset = load_tables(
        TRAIN.drop(columns="id"), TEST.rename(columns={"a": "A"}), SAMPLE.rename(columns=str.upper)
    )
    assert dataset.test.equals(load_tables().test)
    assert dataset.submission_format.header == ["ID", "Y"]


def test_empty_target_in_test_is_not_the_id():
    dataset = load_tables(test=TEST.assign(y=""), sample=SAMPLE[["y", "id"]])
    assert (dataset.id_column, dataset.target.name) == ("id", "y")
    assert list(dataset.test) == FEATURE_COLUMNS


def test_id_under_another_name_is_matched_by_value():
    dataset = load_tables(sample=SAMPLE[::-1].rename(columns={"id": "key"}))
    content = dataset.submission_format.render(np.eye(2)[(TEST["id"] == "r149").astype(int)])
    assert dataset.id_column == "id"
    assert content.startswith(b"key,y\nr149,1\nr148,0\n")


def test_extra_labels_are_mapped_to_train_labels(caplog):
    extra = make_tables(seed=1)[0]
    dataset = load_tables(extra=extra.assign(y=extra["y"].astype(str) + ".0"))
    assert dataset.target.classes == ("0", "1")
    assert dataset.y[len(TRAIN) :].tolist() == extra["y"].tolist()
    assert "'1.0' as '1'" in caplog.text


def test_merged_label_variants_are_logged(caplog):
    labels = TRAIN["y"].map({0: "No", 1: "Yes"}).mask(TRAIN.index == 0, "YES")
    assert load_tables(TRAIN.assign(y=labels)).target.classes == ("No", "Yes")
    assert "'YES' as 'Yes'" in caplog.text


def test_unlabelled_rows_are_excluded_and_counted(caplog):
    train = TRAIN.assign(y=TRAIN["y"].mask(TRAIN.index < 2), w=TRAIN.index + 1)
    dataset = load_tables(train, extra=train[:10], weight="w")
    assert dataset.train_ids.tolist() == TRAIN["id"][2:].tolist()
    assert dataset.train_file_indices.tolist() == list(range(2, len(TRAIN)))
    assert dataset.y.tolist() == [*TRAIN["y"][2:], *TRAIN["y"][2:10]]
    assert dataset.sample_weight[1] / dataset.sample_weight[0] == pytest.approx(4 / 3)
    assert "Excluding 2 train rows where 'y' is missing" in caplog.text
    assert "Excluding 2 extra rows" in caplog.text


@pytest.mark.parametrize(
    ("selector", "is_excluded"),
    [
        ("a > 1 and y == 1", (TRAIN["a"] > 1) & (TRAIN["y"] == 1)),
        ("colour in ['red']", TRAIN["colour"] == "red"),
        (["r003", "r007"], TRAIN.index.isin([3, 7])),
    ],
)
def test_exclude_rows_removes_the_selected_train_rows(selector, is_excluded, caplog):
    dataset = load_tables(TRAIN.astype(str), exclude_rows=selector)
    assert dataset.train["id"].tolist() == TRAIN["id"][~is_excluded].tolist()
    assert dataset.y.tolist() == TRAIN["y"][~is_excluded].tolist()
    assert f"Excluding {is_excluded.sum()} train rows" in caplog.text


def test_dataset_without_a_test_table_has_no_test_rows():
    dataset = load_tables(TRAIN.assign(leak=1), test=None, target="y", train_only=["leak"])
    assert list(dataset.train) == list(dataset.test) == FEATURE_COLUMNS
    assert len(dataset.test) == len(dataset.test_ids) == 0
    assert dataset.submission_format is None


def test_training_loss_matches_the_metric():
    tables = make_tables("regression")
    y = tables[0]["y"]
    dataset = load_tables(*tables, metric="rmsle")
    np.testing.assert_allclose(dataset.target.transform(dataset.y), np.log1p(y))
    assert load_tables(*tables, metric="mae").target.is_absolute
    assert (load_tables(*tables, metric="mape").training_weight * y).std() == pytest.approx(0)
    assert (load_tables(*tables, metric="rmspe").training_weight * y**2).std() == pytest.approx(0)


@pytest.mark.parametrize(
    ("metric", "kind", "expected_row"),
    [
        ("roc_auc", "multilabel", "r120,0.25,0.75"),
        ("f1", "multilabel", "r120,0,1"),
        ("rmse", "multioutput", "r120,0.25,0.75"),
    ],
)
def test_several_targets_are_rendered_under_their_names(metric, kind, expected_row):
    train = TRAIN.assign(z=1 - TRAIN["y"], other_label=TRAIN["y"])
    sample = pd.DataFrame({"id": TEST["id"], "z": 0.5, "y": 0.5})
    assert load_tables(train, sample=sample, metric=metric).target.name == "z, y"
    dataset = load_tables(train, sample=sample, metric=metric, target=["y", "z"])
    assert dataset.target.kind == kind
    assert dataset.y.tolist() == train[["y", "z"]].to_numpy().tolist()
    assert list(dataset.train) == FEATURE_COLUMNS
    content = dataset.submission_format.render(np.tile([0.75, 0.25], (len(TEST), 1)))
    dataset.submission_format.validate(content)
    assert content.decode().splitlines()[:2] == ["id,z,y", expected_row]


@pytest.mark.parametrize(
    ("settings", "message"),
    [({}, "'z' has more than two classes"), ({"target": "y"}, "has several targets")],
)
def test_unsupported_target_combination_is_rejected(settings, message):
    with pytest.raises(FoldstackError, match=message):
        load_tables(TRAIN.assign(z=TRAIN["colour"]), sample=SAMPLE.assign(z=0), **settings)
