"""The text of the submission, and its validation."""

import csv
import io
import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import make_competition, make_tables, write_competition

import foldstack
from foldstack.config import Settings
from foldstack.data.dataset import load_dataset
from foldstack.evaluation.metrics import find_metric
from foldstack.exceptions import FoldstackError

IDS = ["007", "0013_01"]
BINARY = [[0.25, 0.75], [0.875, 0.125]]
MULTICLASS = [[0.125, 0.25, 0.625], [0.5, 0.125, 0.375]]
ID_TEXT = st.text("01aB_.,;\"' é年", min_size=1, max_size=5).filter(
    lambda text: text == text.strip()
)


def load_format(metric_name, **tables):
    return load_dataset(tables, Settings(), find_metric(metric_name).requirements).submission_format


def make_format(metric_name, labels, output_columns, ids=IDS, order=(1, 0)):
    train = pd.DataFrame({"x": range(12), "y": labels * (12 // len(labels))})
    test = pd.DataFrame({"id": ids, "x": 0})
    sample = test[["id"]].iloc[list(order)].assign(**dict.fromkeys(output_columns, 0))
    return load_format(metric_name, train=train, test=test, sample=sample)


@pytest.mark.parametrize(
    ("metric_name", "labels", "header", "predictions", "expected_rows"),
    [
        ("accuracy", ["True", "False"], "y", BINARY, ("False", "True")),
        ("accuracy", [True, False], "y", BINARY, ("False", "True")),
        ("accuracy", [1, 0], "y", BINARY, ("0", "1")),
        ("accuracy", [1.0, 0.0], "y", BINARY, ("0", "1")),
        ("accuracy", ["02", "10", "9"], "y", MULTICLASS, ("02", "10")),
        ("accuracy", ["None", "Other", "x, y"], "y", MULTICLASS, ("None", '"x, y"')),
        ("roc_auc", ["yes", "no"], "y", BINARY, ("0.125", "0.75")),
        ("log_loss", ["yes", "no"], "yes,no", BINARY, ("0.125,0.875", "0.75,0.25")),
        (
            "log_loss",
            ["C", "CL", "D"],
            "y_D,y_CL,y_C",
            MULTICLASS,
            ("0.375,0.125,0.5", "0.625,0.25,0.125"),
        ),
        (
            "log_loss",
            [1, 2, 11],
            "Class_11,Class_1,Class_2,Class_3",
            MULTICLASS,
            ("0.375,0.5,0.125,0", "0.625,0.125,0.25,0"),
        ),
        ("map@2", ["a", "b", "c"], "y", MULTICLASS, ("a c", "c b")),
        ("map@5", ["a", "b", "c"], "y", MULTICLASS, ("a c b", "c b a")),
        ("rmse", [1, 2], "y", [[1234567.25], [-2.0]], ("-2", "1234567.25")),
        (
            "rmse",
            [1e12, 1e12 + 2],
            "y",
            [[1e12 + 0.25], [1e12]],
            ("1" + "0" * 12, f"{1e12 + 0.25}"),
        ),
    ],
)
def test_rendered_cells_match_the_metric(metric_name, labels, header, predictions, expected_rows):
    submission_format = make_format(metric_name, labels, header.split(","))
    content = submission_format.render(np.array(predictions))
    assert content.decode() == "id,{}\n0013_01,{}\n007,{}\n".format(header, *expected_rows)
    submission_format.validate(content)


def test_positive_setting_selects_the_submitted_probability():
    train, test, sample = make_tables()
    default_correlation, inverted_correlation = (
        np.corrcoef(competition.train().submission["y"].astype(float), test["a"])[0, 1]
        for competition in (
            make_competition(train, test, sample),
            make_competition(train, test, sample, positive=0),
        )
    )
    assert default_correlation > 0.5
    assert inverted_correlation < -0.5


@settings(derandomize=True, max_examples=30, deadline=None, database=None)
@given(st.lists(ID_TEXT, min_size=1, max_size=8, unique=True), st.integers(0, 999), st.booleans())
def test_ids_and_predictions_are_aligned_in_sample_order(ids, seed, has_labels):
    generator = np.random.default_rng(seed)
    labels = ["None", 'a "b"', "c,d"]
    order = generator.permutation(len(ids))
    probabilities = generator.dirichlet([1, 1, 1], len(ids))
    metric_name, header = ("accuracy", ["y"]) if has_labels else ("log_loss", labels[::-1])
    submission_format = make_format(metric_name, labels, header, ids, order)
    content = submission_format.render(probabilities)
    submission_format.validate(content)
    rows = list(csv.DictReader(io.StringIO(content.decode())))
    assert [row["id"] for row in rows] == [ids[index] for index in order]
    for row, expected in zip(rows, probabilities[order], strict=True):
        if has_labels:
            assert row["y"] == labels[expected.argmax()]
        else:
            assert [float(row[label]) for label in labels] == pytest.approx(expected)


def test_ids_and_labels_round_trip_through_files(tmp_path):
    train, test, _ = make_tables()
    test["id"] = [*IDS, "NA", "1e3", *test["id"][4:]]
    train["y"] = train["y"].map({0: "None", 1: "NA"})
    sample = test[["id"]][::-1].assign(y=0.5)
    write_competition(tmp_path, tables=(train, test, sample), metric="accuracy")
    foldstack.Competition(tmp_path).train()
    with (tmp_path / "output/submission.csv").open() as file:
        ids, labels = zip(*list(csv.reader(file))[1:], strict=True)
    assert list(ids) == sample["id"].tolist()
    assert set(labels) == {"None", "NA"}
    assert np.mean((np.array(labels) == "NA") == (2 * test["a"] > test["b"])[::-1]) > 0.8


def test_text_column_of_the_sample_is_copied():
    train, test, sample = make_tables()
    submission_format = load_format(
        "roc_auc", train=train, test=test, sample=sample.assign(note="n")
    )
    assert submission_format.render(np.full((30, 2), 0.5)).startswith(b"id,y,note\nr120,0.5,n\n")


def test_class_columns_with_feature_names_contain_predictions():
    train, test, _ = make_tables()
    train["y"] = train["y"].map({0: "a", 1: "b"})
    sample = test[["id"]].assign(a=0.5, b=0.5)
    submission_format = load_format("log_loss", train=train, test=test, sample=sample)
    assert submission_format.render(np.tile([0.25, 0.75], (30, 1))).startswith(
        b"id,a,b\nr120,0.25,0.75\n"
    )


@pytest.mark.parametrize(
    ("sample_ids", "expected_row"),
    [
        ({"key": ["s1-w8", "s2-w8", "s1-w9"]}, "s5-w7,0.5"),
        ({"shop": [1, 2, 1], "week": [8, 8, 9]}, "5,7,0.5"),
        ({"row": [1, 2, 3]}, "1,0.5"),
    ],
)
def test_new_row_ids_use_the_sample_format(sample_ids, expected_row):
    train = pd.DataFrame({"shop": [1, 2] * 4, "week": np.arange(8) // 2, "y": range(8)})
    test = pd.DataFrame({"shop": [1, 2, 1], "week": [8, 8, 9]})
    sample = pd.DataFrame(sample_ids).assign(y=0)
    submission_format = load_format("rmse", train=train, test=test, sample=sample)
    submission_format = pickle.loads(pickle.dumps(submission_format))
    predictions = np.array([[0.5], [1.5], [2.5]])
    expected_content = submission_format.render(predictions)
    assert submission_format.render_new_rows(test, predictions) == expected_content
    new_frame = pd.DataFrame({"Week": [7], "shop": [5]}, index=[40])
    content = submission_format.render_new_rows(new_frame, predictions[:1])
    assert content.decode().splitlines() == [",".join(sample), expected_row]


@pytest.mark.parametrize(
    ("metric_name", "header", "message"),
    [("log_loss", ["y"], "a column for each"), ("accuracy", ["a_", "b", "c"], "needs one column")],
)
def test_sample_that_does_not_match_the_metric_is_rejected(metric_name, header, message):
    with pytest.raises(FoldstackError, match=message):
        make_format(metric_name, ["a_", "b", "c"], header)


@pytest.mark.parametrize(
    ("metric_name", "content", "message"),
    [
        ("accuracy", b"id,z\n0013_01,0\n007,1\n", "header"),
        ("accuracy", b"id,y\n007,0\n0013_01,1\n", "ids"),
        ("accuracy", b"id,y\n0013_01,0\n007,1.0\n", "a label"),
        ("roc_auc", b"id,y\n0013_01,0\n007,1.5\n", "probability"),
        ("rmse", b"id,y\n0013_01,0\n007,nan\n", "a number"),
    ],
)
def test_invalid_file_fails_validation(metric_name, content, message):
    with pytest.raises(FoldstackError, match=message):
        make_format(metric_name, [0, 1], ["y"]).validate(content)
