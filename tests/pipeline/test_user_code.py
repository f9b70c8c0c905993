"""Loading the user's files, and the effect of each definition on training."""

import logging
import re
import textwrap
from typing import ClassVar

import numpy as np
import pytest
from sklearn.base import BaseEstimator
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import LinearRegression
from sklearn.neighbors import KNeighborsRegressor
from support import make_competition, make_tables, read_stored_predictions, write_competition

from foldstack import Competition, FoldstackError, Metric, Model
from foldstack.pipeline.user_code import load_user_code

IMPORTS = "from sklearn.linear_model import Ridge; from foldstack import Metric, Model\n"
FAILING_ESTIMATOR = "class Failing(Ridge):\n    def fit(self, x, y):\n        1 / 0  # error\n"
FAILING_SOURCES = {
    "import": ("features.py", "import no_such_module  # error"),
    "syntax": ("models.py", "MODELS = [1 2]  # error"),
    "features": ("features.py", "def features(frame):\n    return frame['absent']  # error"),
    "transformer": ("features.py", FAILING_ESTIMATOR + "FOLD_FEATURES = Failing()"),
    "model": ("models.py", FAILING_ESTIMATOR + "MODELS = [Model('linear', Failing())]"),
    "meta-learner": ("models.py", FAILING_ESTIMATOR + "LEVEL2 = Model('custom', Failing())"),
    "adjust": ("models.py", "def adjust(oof, new):\n    1 / 0  # error"),
    "metric": ("models.py", "METRIC = Metric('rmse', lambda y, p: 1 / 0, 'number', False) # error"),
}


class LabelRecorder(BaseEstimator):
    """A fold transformer that outputs each row's label, if it was fitted on that row."""

    recorded_labels: ClassVar[list] = []

    def fit(self, frame, y):
        self.labels_ = dict(zip(frame["id"], y, strict=True))
        self.recorded_labels.append(self.labels_)
        return self

    def transform(self, frame):
        return frame[["id", "b"]].assign(leaked_label=frame["id"].map(self.labels_))


def make_regression_competition(**settings):
    return make_competition(*make_tables("regression"), metric="rmse", **settings)


def create_competition(directory, file_name, source, model_name="linear"):
    write_competition(directory, "regression", models=[model_name])
    (directory / file_name).write_text(IMPORTS + textwrap.dedent(source))
    return Competition(directory)


def get_submitted_values(result):
    return result.submission["y"].astype(float)


def get_scores(competition):
    return competition.scores().set_index("name")["score"]


def test_feature_function_receives_all_rows_and_id_without_target():
    frames = []
    make_regression_competition(features=lambda frame: frames.append(frame) or frame).train()
    assert list(frames[0]) == ["id", "a", "b", "colour"]
    assert frames[0]["id"].tolist() == [f"r{index:03}" for index in range(150)]


def test_model_features_apply_to_that_model_only():
    restricted = Model("restricted", LinearRegression(), features=lambda frame: frame[["colour"]])
    competition = make_regression_competition(
        models=[restricted, Model("complete", LinearRegression())]
    )
    competition.train()
    scores = get_scores(competition)
    assert scores["complete"] < 1 < 2 < scores["restricted"]


def test_fold_transformer_never_receives_validation_labels():
    train = make_tables("regression")[0]
    result = make_regression_competition(fold_features=LabelRecorder(), method="mean").train()
    assert result.cv_score > 0.8 * train["y"].std()
    all_labels = dict(zip(train["id"], train["y"], strict=True))
    assert LabelRecorder.recorded_labels
    assert all(labels.items() < all_labels.items() for labels in LabelRecorder.recorded_labels)


def test_search_space_is_sampled():
    def sample_params(trial):
        return {"constant": trial.suggest_float("constant", 19, 21)}

    model = Model("flat", DummyRegressor(strategy="constant", constant=0), space=sample_params)
    result = make_regression_competition(models=[model], trials=3, method="mean").train()
    assert get_submitted_values(result).between(19, 21).all()


def test_custom_meta_learner_produces_submission():
    meta_learner = Model("flat", DummyRegressor(strategy="constant", constant=7))
    result = make_regression_competition(level2=meta_learner, method="stack").train()
    assert (get_submitted_values(result) == 7).all()


def test_postprocessing_changes_submission_and_score_unless_disabled():
    def adjust(oof, new):
        return new.final + new.rows["a"].gt(0) * 10

    baseline = make_regression_competition().train()
    adjusted = make_regression_competition(adjust=adjust).train()
    differences = get_submitted_values(adjusted) - get_submitted_values(baseline)
    np.testing.assert_allclose(differences, make_tables()[1]["a"].gt(0) * 10, atol=1e-6)
    assert adjusted.cv_score > 5
    assert make_regression_competition(adjust=adjust, postprocess=False).train().csv == baseline.csv


def test_custom_metric_receives_original_labels():
    def compute_recall(y_true, y_pred):
        return np.mean(y_pred[y_true == "top"] == "top")

    train, test, _ = make_tables("multiclass")
    metric = Metric("recall", compute_recall, "label", True)
    result = make_competition(train, test, metric=metric).train()
    assert result.record["metric"] == "recall"
    assert result.cv_score > 0.7


@pytest.mark.parametrize(("file_name", "source"), FAILING_SOURCES.values(), ids=FAILING_SOURCES)
def test_error_includes_user_file_and_line(tmp_path, file_name, source):
    line_number = 2 + source[: source.index("# error")].count("\n")
    with pytest.raises(FoldstackError, match=f"{file_name}, line {line_number}: "):
        create_competition(tmp_path, file_name, source).train()


def test_error_in_worker_process_includes_user_file_and_line(tmp_path, worker_processes):
    with pytest.raises(FoldstackError, match=r"models\.py, line 4: "):
        create_competition(tmp_path, *FAILING_SOURCES["model"]).train(jobs=1)


@pytest.mark.parametrize(
    ("file_name", "source", "message"),
    [
        ("features.py", "def features(frame): pass", "must return a DataFrame"),
        ("features.py", "def features(frame): return frame[1:]", "rows that it was given"),
        (
            "features.py",
            "def features(frame): return frame[['a']].sample(frac=1, ignore_index=True) * 2",
            "reorder",
        ),
        ("features.py", "FOLD_FEATURES = [Ridge()]", "FOLD_FEATURES must be a transformer"),
        ("features.py", "FEATURE_GROUPS = [len]", "FEATURE_GROUPS must be a dict"),
        ("features.py", "FEATURE_GROUPS = {'a': 1}", r"FEATURE_GROUPS\['a'\] must"),
        ("models.py", "MODELS = [Ridge()]", "MODELS must be a list"),
        ("models.py", "LEVEL2 = Ridge()", "LEVEL2 must be a Model"),
        ("models.py", "METRIC = len", "METRIC must be a Metric"),
        ("models.py", "METRIC = Metric('m', len, 'labels', True)", "Did you mean 'label'"),
        ("models.py", "def adjust(oof, new): return [1]", "shape of `new.final`"),
    ],
)
def test_invalid_definition_is_reported(tmp_path, file_name, source, message):
    with pytest.raises(FoldstackError, match=message):
        create_competition(tmp_path, file_name, source).train()


def test_edited_helper_module_is_reloaded(tmp_path):
    source = """
        from sklearn.dummy import DummyRegressor
        from constants import VALUE
        MODELS = [Model("flat", DummyRegressor(strategy="constant", constant=VALUE))]
    """
    competition = create_competition(tmp_path, "models.py", source, "flat")
    for value in (10, 20):
        (tmp_path / "constants.py").write_text(f"VALUE = {value}")
        competition.train()
        assert (get_submitted_values(competition.stack("greedy")) == value).all()


def test_sample_weights_reach_models_meta_learner_and_metric():
    train, test, sample = make_tables("regression")
    train["w"] = np.where(train["y"] > 20, 9, 1)
    mean_model = Model("mean", DummyRegressor())
    models = [mean_model, Model("neighbors", KNeighborsRegressor())]
    settings = {"metric": "rmse", "weight": "w", "level2": mean_model, "method": "stack"}
    competition = make_competition(train, test, sample, models=models, **settings)
    result = competition.train()
    expected_mean = np.average(train["y"], weights=train["w"])
    np.testing.assert_allclose(get_submitted_values(result), expected_mean)
    oof = read_stored_predictions("output", "mean")[0].reset_index(drop=True)
    for fold_index, fold_frame in oof.groupby("fold"):
        training_frame = train[oof["fold"] != fold_index]
        expected_mean = np.average(training_frame["y"], weights=training_frame["w"])
        np.testing.assert_allclose(fold_frame["prediction"], expected_mean)
    expected_rmse = np.average((oof["prediction"] - train["y"]) ** 2, weights=train["w"]) ** 0.5
    assert get_scores(competition)["mean"] == pytest.approx(expected_rmse)
    assert re.search("weights.*neighbors", result.summary)


def test_annotations_may_use_names_imported_for_type_checking(tmp_path):
    source = """
        from typing import TYPE_CHECKING
        if TYPE_CHECKING:
            from numpy import ndarray

        class AnnotatedRidge(Ridge):
            def fit(self, x: ndarray, y: ndarray) -> AnnotatedRidge:
                return super().fit(x, y)

        MODELS = [Model("annotated", AnnotatedRidge())]
    """
    assert create_competition(tmp_path, "models.py", source, "annotated").train().cv_score < 1


def test_helper_annotations_are_not_evaluated(tmp_path):
    (tmp_path / "models.py").write_text("from helper import adjust")
    (tmp_path / "helper.py").write_text("def adjust(values: NotImported) -> None: pass")
    assert load_user_code([tmp_path]).adjust.__annotations__["values"] == "NotImported"
    assert not list(tmp_path.rglob("*.pyc"))


def test_replaced_base_file_is_reported_unless_identical(tmp_path, caplog):
    base_directory = tmp_path / "base"
    base_directory.mkdir()
    for name in ("features.py", "models.py"):
        (base_directory / name).write_text("X = 1")
    (tmp_path / "features.py").write_text("X = 2")
    (tmp_path / "models.py").write_text("X = 1")
    with caplog.at_level(logging.INFO, "foldstack"):
        load_user_code([tmp_path, base_directory])
    (message,) = caplog.messages
    assert f"replaces the base's {base_directory / 'features.py'}" in message
