"""The `text` and `trend` models with their preprocessors."""

import pickle

import numpy as np
import pandas as pd
import pytest
from support import make_competition

from foldstack import FoldstackError
from foldstack.data.target import RegressionTarget, create_classification_target
from foldstack.features.expansion import ColumnExpander
from foldstack.features.preprocessors import create_preprocessor
from foldstack.features.table import FeatureTable
from foldstack.models.context import FitContext
from foldstack.models.fitting import fit_estimator
from foldstack.models.forecast import TREND_MODEL
from foldstack.models.text import TEXT_MODEL

REGRESSION = RegressionTarget("y")
ADJECTIVES = np.array(["awful", "great", "average"])


def fit_model(model, frame, y, target=REGRESSION, sample_weight=None, **params):
    """Fit on `frame`, and return a function that predicts new frames with unpickled copies."""
    y = np.asarray(y)
    expanders = {name: ColumnExpander("text" if name == "review" else None) for name in frame}
    columns = [column for name in frame for column in expanders[name].fit_transform(frame[name])]
    preprocessor = create_preprocessor(model.encoding)
    X = preprocessor.fit_transform(
        FeatureTable(tuple(columns), len(frame)),
        target.encode_as_predictions(y),
        np.arange(len(y)),
        is_binary=target.kind == "binary",
    )
    context = FitContext(target, 0, categorical_count=preprocessor.categorical_count_)
    params = model.get_initial_params(None)[0] | params
    predictor = fit_estimator(model.estimator, params, X, y, sample_weight, context)
    preprocessor, predictor = pickle.loads(pickle.dumps((preprocessor, predictor)))

    def predict_frame(new):
        columns = [column for name in frame for column in expanders[name].transform(new[name])]
        return predictor.predict(preprocessor.transform(FeatureTable(tuple(columns), len(new))))

    return predict_frame


def make_reviews(codes):
    reviews = [f"the item {index} was {ADJECTIVES[code]} today" for index, code in enumerate(codes)]
    return pd.DataFrame({"review": reviews})


@pytest.mark.parametrize("class_count", [2, 3])
def test_text_model_classifies_unseen_texts(class_count):
    y = np.arange(90) % class_count
    target = create_classification_target("y", tuple(ADJECTIVES[:class_count]))
    predict_frame = fit_model(TEXT_MODEL, make_reviews(y), y, target)
    probabilities = predict_frame(pd.DataFrame({"review": ["Simply AWFUL!", "greatest", None]}))
    assert probabilities[:2].argmax(axis=1).tolist() == [0, 1]
    np.testing.assert_allclose(probabilities.sum(axis=1), 1, rtol=1e-5)


def test_text_model_regresses_on_texts_and_other_columns():
    codes = np.arange(600) % 2
    frame = make_reviews(codes).assign(x=np.random.default_rng(0).normal(size=600))
    y = 3 * codes + frame["x"]
    predictions = fit_model(TEXT_MODEL, frame, y)(frame)[:, 0]
    assert np.abs(predictions - y).mean() < 0.3


def test_text_model_accepts_a_column_without_repeated_terms():
    frame = pd.DataFrame({"review": list("abcdefgh"), "x": np.arange(8.0)})
    predictions = fit_model(TEXT_MODEL, frame, frame["x"])(frame)[:, 0]
    assert predictions[-1] > predictions[0]


def test_text_model_samples_and_truncates_a_large_corpus(monkeypatch):
    monkeypatch.setattr("foldstack.features.text.MAX_CHARACTER_NGRAM_CHARACTERS", 100)
    monkeypatch.setattr("foldstack.features.text.MAX_VOCABULARY_CHARACTERS", 1000)
    monkeypatch.setattr("foldstack.features.text.MAX_TOTAL_CHARACTERS", 90 * 24)
    codes = np.random.default_rng(0).integers(2, size=90)
    frame = make_reviews(codes)
    predictions = fit_model(TEXT_MODEL, frame, codes.astype(float))(frame)[:, 0]
    np.testing.assert_array_equal(predictions.round(), codes)


def make_sales(stores=("north", "south"), end="2022-12-31"):
    """Return daily sales with a growth rate and a seasonal amplitude for each store."""
    dates = pd.date_range("2019-01-01", end)
    frame = pd.MultiIndex.from_product([dates, stores], names=["date", "store"]).to_frame(False)
    years = (frame["date"] - dates[0]).dt.days / 365.25
    scale = 1 + (frame["store"] == stores[1])
    log_sales = scale * (2 + 0.1 * years + 0.2 * np.sin(2 * np.pi * years))
    log_sales += 0.3 * (frame["date"].dt.day_of_week == 6)
    log_sales += 0.5 * (frame["date"].dt.strftime("%m-%d") == "02-14")
    return frame, np.exp(log_sales + np.random.default_rng(0).normal(0, 0.02, len(frame)))


@pytest.mark.parametrize("stores", [("north", "south"), (10, 20)])
def test_trend_model_extrapolates_each_series(stores):
    frame, y = make_sales(stores)
    is_train = frame["date"].dt.year < 2022
    predict_frame = fit_model(TREND_MODEL, frame[is_train], y[is_train])
    errors = np.abs(predict_frame(frame[~is_train])[:, 0] / y[~is_train] - 1)
    assert errors.mean() < 0.04
    assert errors[frame["date"] == "2022-02-14"].max() < 0.2


def test_trend_model_extrapolates_a_negative_target_on_its_own_scale():
    frame = pd.DataFrame({"date": pd.date_range("2020-01-01", periods=120)})
    y = -0.5 * np.arange(120)
    predict_frame = fit_model(TREND_MODEL, frame[:100], y[:100], trend_horizon=10.0)
    np.testing.assert_allclose(predict_frame(frame[100:])[:, 0], y[100:], atol=0.5)


def test_trend_model_uses_the_date_that_orders_the_rows():
    generator = np.random.default_rng(0)
    dates = pd.date_range("2020-01-01", periods=120)
    frame = pd.DataFrame({"born": generator.permutation(dates), "date": dates})
    y = np.exp(np.arange(120) / 100)
    predictions = fit_model(TREND_MODEL, frame[:100], y[:100])(frame[100:])[:, 0]
    np.testing.assert_allclose(predictions, y[100:], rtol=0.03)


def test_trend_model_predicts_single_rows_with_unseen_keys_and_any_date():
    frame, y = make_sales(end="2019-06-30")
    predict_frame = fit_model(TREND_MODEL, frame, y, sample_weight=1 / y.to_numpy())
    dates = pd.to_datetime(["2019-07-01", None, "1990-01-01", "2200-01-01"])
    new = pd.DataFrame({"date": dates, "store": ["unseen", "north", None, "south"]})
    predictions = predict_frame(new)[:, 0]
    assert ((predictions > y.min() / 2) & (predictions < y.max() * 2)).all()
    np.testing.assert_allclose(predict_frame(new[:1])[0], predictions[0])


def test_trend_model_predicts_the_mean_of_counts_with_zeros():
    frame = pd.DataFrame({"date": pd.date_range("2020-01-01", periods=300).repeat(5)})
    y = np.random.default_rng(0).poisson(0.5, len(frame)).astype(float)
    predictions = fit_model(TREND_MODEL, frame[:1400], y[:1400])(frame[1400:])
    assert predictions.min() >= 0
    assert predictions.mean() == pytest.approx(0.5, abs=0.15)


def test_trend_model_rejects_classes_and_tables_without_dates():
    frame, y = make_sales(end="2019-01-31")
    with pytest.raises(FoldstackError, match="needs a date column"):
        fit_model(TREND_MODEL, frame[["store"]], y)
    target = create_classification_target("y", ("a", "b"))
    with pytest.raises(FoldstackError, match="needs a regression target"):
        fit_model(TREND_MODEL, frame, np.arange(len(frame)) % 2, target)


@pytest.mark.parametrize("model_name", ["linear", "text"])
def test_competition_trains_on_free_text(model_name):
    y = np.random.default_rng(0).integers(2, size=200)
    reviews = make_reviews(y)
    result = make_competition(reviews.assign(y=y), reviews, models=[model_name]).train()
    assert result.cv_score > 0.95


def test_competition_forecasts_with_the_trend_model():
    frame, y = make_sales(end="2019-12-31")
    train = frame.assign(y=y)[:-60]
    settings = {"metric": "mape", "split": "time", "split_by": "date", "models": ["trend"]}
    assert make_competition(train, frame[-60:], **settings).train().cv_score < 0.15
