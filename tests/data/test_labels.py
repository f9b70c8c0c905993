"""Missing labels, label variants, label order and the positive class."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score
from support import make_competition, make_tables

from foldstack import FoldstackError, Metric
from foldstack.data.labels import find_missing_markers, merge_label_variants, order_classes
from foldstack.data.positive_class import find_positive_class


@pytest.mark.parametrize(
    ("classes", "header", "target_name", "expected"),
    [
        (["fraud", "legit"], "fraud", "y", "fraud"),
        (["fraud", "legit"], "is_fraud", "y", "fraud"),
        (["fraud", "legit"], "isFraud", "isFraud", "fraud"),
        (["fraud", "legit"], "P(fraud)", "y", "fraud"),
        (["fraud", "legit"], "not_fraud", "y", "legit"),
        (["fraud", "not fraud"], "fraud_risk", "y", "fraud"),
        (["fraud", "not fraud"], "p_not_fraud", "y", "not fraud"),
        (["churn", "no churn"], "Probability", "y", "churn"),
        (["e", "p"], "P(e)", "class", "e"),
        (["no", "yes"], "prob_yes", "y", "yes"),
        (["no", "yes"], "prob_no", "y", "no"),
        (["No", "Yes"], "no_show", "no_show", "Yes"),
        (["No", "Yes"], "no_show_probability", "y", "Yes"),
        (["Yes", "no"], "Probability", "y", "Yes"),
        (["False", "True"], "Probability", "y", "True"),
        (["0", "1"], "Probability", "y", "1"),
        (["0", "1"], "class_0", "y", "0"),
        (["0", "1"], "target_0", "target_0", "1"),
        (["-1", "1"], "p_1", "y", "1"),
        (["-1", "1"], "p_-1", "y", "-1"),
        (["bad", "good"], "class", "class", "good"),
        (["bad", "good"], "good_or_bad", "good_or_bad", "good"),
        (["<=50K", ">50K"], "income", "income", ">50K"),
        (["<=50K", ">50K"], "income<=50K", "income", "<=50K"),
    ],
)
def test_positive_class_is_inferred_from_header_or_convention(
    classes, header, target_name, expected
):
    assert find_positive_class(classes, header, target_name) == expected


@pytest.mark.parametrize(
    ("classes", "header"),
    [(["fraud", "legit"], "Probability"), (["fraud", "legit"], "y"), (["cat", "dog"], "score")],
)
def test_ambiguous_positive_class_error_mentions_the_setting(classes, header):
    with pytest.raises(FoldstackError, match="Set `positive`"):
        find_positive_class(classes, header, "y")


def make_fraud_tables(header):
    train, test, sample = make_tables()
    train["y"] = train["y"].map({1: "fraud", 0: "legit"})
    return train, test, sample.rename(columns={"y": header})


@pytest.mark.parametrize(("header", "positive"), [("fraud", None), ("score", "fraud")])
def test_submission_contains_the_probability_of_the_positive_class(header, positive):
    train, test, sample = make_fraud_tables(header)
    submission = make_competition(train, test, sample, positive=positive).train().submission
    assert np.corrcoef(submission[header].astype(float), test["a"])[0, 1] > 0.5


def test_symmetric_label_metric_needs_no_positive_class():
    assert make_competition(*make_fraud_tables("y"), metric="accuracy").train().cv_score > 0.8


@pytest.mark.parametrize(
    "function", [roc_auc_score, lambda y_true, y_pred: roc_auc_score(y_true == "fraud", y_pred)]
)
def test_user_metric_receives_the_probability_that_it_expects(function):
    tables = make_fraud_tables("fraud")
    metric = Metric("user_auc", function, "probability", greater_is_better=True)
    expected = make_competition(*tables, output="built_in", method="mean").train().cv_score
    result = make_competition(*tables, metric=metric, output="user", method="mean").train()
    assert result.cv_score == pytest.approx(expected)
    assert expected > 0.8


@pytest.mark.parametrize(
    ("labels", "sample_outputs", "label_order", "expected"),
    [
        (["a", "b", "", "NaN", "n/a", "?", "NULL"], {}, None, ["", "NaN", "n/a", "?", "NULL"]),
        (["0", "1", "None", "-"], {}, None, ["None", "-"]),
        (["Yes", "No", "None"], {}, None, ["None"]),
        (["Insomnia", "Apnea", "None", "NA"], {}, None, ["NA"]),
        (["+", "-"], {}, None, []),
        (["cat", "dog", "NA"], {"y": ["NA", "NA"]}, None, ["NA"]),
        (["EU", "AS", "NA"], {"y": ["EU", "NA"]}, None, []),
        (["EU", "AS", "NA"], {"p_EU": [0], "p_AS": [0], "p_NA": [0]}, None, []),
        (["cat", "dog", "None"], {"cat": [0], "dog": [0]}, None, ["None"]),
        (["EU", "AS", "NA"], {}, ["AS", "EU", "NA"], []),
        (["EU", "AS", "NA"], {}, ["AS", "EU"], ["NA"]),
    ],
)
def test_missing_markers_are_classes_only_with_evidence(
    labels, sample_outputs, label_order, expected
):
    sample_frame = pd.DataFrame(sample_outputs)
    assert find_missing_markers(pd.Series(labels), sample_frame, label_order) == expected


def test_na_among_region_codes_raises_label_order_error():
    with pytest.raises(FoldstackError, match="`label_order`"):
        find_missing_markers(pd.Series(["EU", "AS", "NA"]), pd.DataFrame(), None)


@pytest.mark.parametrize(
    ("target_type", "metric", "unusable_labels"),
    [
        ("binary", "accuracy", ["", "NA", "None", "?"]),
        ("multiclass", "log_loss", ["", "nan", "N/A", "null"]),
        ("regression", "rmse", ["", "NA", "None", "-"]),
        ("regression", "mape", ["0", "0.0", "", "0"]),
        ("regression", "rmspe", ["0", "0", "0", "0"]),
    ],
)
def test_rows_without_a_usable_label_are_excluded(target_type, metric, unusable_labels):
    train, test, sample = make_tables(target_type)
    expected = make_competition(train[4:], test, sample, metric=metric, output="clean").train()
    train["y"] = [*unusable_labels, *train["y"][4:].astype(str)]
    result = make_competition(train, test, sample, metric=metric).train()
    assert (result.csv, result.cv_score) == (expected.csv, expected.cv_score)


def test_integer_labels_written_as_floats_use_the_sample_format():
    train, test, sample = make_tables()
    train["y"] = ["", *train["y"][1:].astype(float).astype(str)]
    submission = make_competition(train, test, sample, metric="accuracy").train().submission
    assert set(submission["y"]) == {"0", "1"}


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (["250.0", "250.00", "250", "401.9"], ["250", "250.0", "250.00", "401.9"]),
        (["01", "1", "2"], ["01", "1", "2"]),
        (["1", "1", "1.0", "10", "9"], ["1", "9", "10"]),
        (["Yes", "Yes", "YES", "yes", "No", "No", "no"], ["No", "Yes"]),
        ([">50K", ">50K", ">50K.", "<=50K"], ["<=50K", ">50K"]),
        (["AAA", "Aaa", "aaa"], ["AAA", "Aaa", "aaa"]),
        (["AaBb", "AABB", "aabb", "ccdd"], ["AABB", "AaBb", "aabb", "ccdd"]),
    ],
)
def test_label_variants_merge_and_distinct_codes_do_not(labels, expected):
    merged_labels = merge_label_variants(pd.Series(labels), [])
    assert order_classes(merged_labels, None, is_ordinal=False) == expected


def test_kappa_on_string_labels_requires_and_uses_label_order():
    train, test, _ = make_tables("regression")
    label_order = ["Low", "Medium", "High", "Extreme"]
    codes = pd.qcut(train["y"], 4, labels=False)
    expected = make_competition(
        train.assign(y=codes), test, metric="quadratic_kappa", output="codes"
    ).train()
    train["y"] = np.array(label_order)[codes]
    with pytest.raises(FoldstackError, match="`label_order`"):
        make_competition(train, test, metric="quadratic_kappa").train()
    with pytest.raises(FoldstackError, match="omits the labels 'Extreme'"):
        make_competition(train, test, metric="quadratic_kappa", label_order=label_order[:3]).train()
    result = make_competition(
        train, test, metric="quadratic_kappa", label_order=label_order
    ).train()
    assert result.cv_score == expected.cv_score
    assert result.submission["y"].map(label_order.index).tolist() == (
        expected.submission["y"].astype(int).tolist()
    )
