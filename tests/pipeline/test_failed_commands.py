"""A failed command changes nothing, and a command reads its settings and code once."""

import json

import pytest
from support import write_competition

from foldstack import Competition, FoldstackError

FAILING_MODEL = """from foldstack import Model

class FailingEstimator:
    def fit(self, x, y):
        raise KeyError("group")

MODELS = [Model("failing", FailingEstimator())]
"""
FAILING_ADJUST = """
def adjust(oof, new):
    raise ValueError("invalid")
"""
EDITING_FEATURES = """
from pathlib import Path

def features(rows):
    path = Path(__file__).with_name({file_name!r})
    path.write_text(path.read_text().replace({old_text!r}, {new_text!r}))
    return rows
"""
ENCODING_MODEL = """
import numpy as np
from sklearn.base import BaseEstimator
from foldstack import Model

class EncodingEstimator(BaseEstimator):
    def __init__(self, encoding="ascii"):
        self.encoding = encoding

    def fit(self, x, y):
        return self

    def predict(self, x):
        return np.full(len(x), 20.0 if self.encoding == "utf-8" else 0.0)

MODELS = [Model("mine", EncodingEstimator(), lambda trial: {"encoding": "utf-8"})]
"""


def read_visible_state(directory):
    """Return the bytes of each file that later commands read."""
    patterns = ("*.json", "submission.csv", "experiments/*.json")
    output_directory = directory / "output"
    paths = [path for pattern in patterns for path in output_directory.glob(pattern)]
    return {path: path.read_bytes() for path in paths}


@pytest.mark.parametrize(
    ("models_source", "options", "message"),
    [
        ("", {"seed": 1, "models": ["linaer"]}, "Did you mean 'linear'"),
        (FAILING_MODEL, {"seed": 1, "models": ["knn", "failing"]}, "KeyError"),
        (FAILING_ADJUST, {"seed": 1}, "ValueError"),
        (FAILING_ADJUST, {"trials": 3}, "ValueError"),
    ],
    ids=["unknown-model", "failing-model", "failing-adjust", "failing-adjust-longer-search"],
)
def test_failed_train_changes_nothing(tmp_path, models_source, options, message):
    competition = Competition(write_competition(tmp_path, models=["linear"]))
    first = competition.train()
    expected_state = read_visible_state(tmp_path)
    (tmp_path / "models.py").write_text(models_source)
    with pytest.raises(FoldstackError, match=message):
        competition.train(**options)
    assert read_visible_state(tmp_path) == expected_state
    (tmp_path / "models.py").unlink()
    assert competition.stack().csv == first.csv


@pytest.mark.parametrize("budget", [{"trials": 1}, {"time": 3600}])
def test_user_model_failing_every_trial_fails_command(tmp_path, budget):
    write_competition(tmp_path, models=["linear", "failing"])
    (tmp_path / "models.py").write_text(FAILING_MODEL)
    with pytest.raises(FoldstackError, match=r"(?s)failing.*models\.py, line 5: KeyError"):
        Competition(tmp_path).train(**budget)
    assert not (tmp_path / "output/submission.csv").exists()


@pytest.mark.parametrize(
    ("file_name", "old_text", "new_text"),
    [("competition.toml", "folds = 3", "folds = 4"), ("models.py", "new.final", "1 - new.final")],
)
def test_edit_during_run_makes_submission_stale(tmp_path, file_name, old_text, new_text):
    write_competition(tmp_path, models=["linear"])
    (tmp_path / "models.py").write_text("def adjust(oof, new): return new.final")
    (tmp_path / "features.py").write_text(
        EDITING_FEATURES.format(file_name=file_name, old_text=old_text, new_text=new_text)
    )
    competition = Competition(tmp_path)
    assert competition.train().cv_score > 0.8
    assert json.loads((tmp_path / "output/run.json").read_text())["folds"]["count"] == 3
    with pytest.raises(FoldstackError, match=r"(?i)train"):
        competition.submit(dry_run=True)


def test_user_parameter_named_encoding_reaches_estimator(tmp_path):
    write_competition(tmp_path, "regression", models=["mine"], trials=2, method="mean")
    (tmp_path / "models.py").write_text(ENCODING_MODEL)
    assert set(Competition(tmp_path).train().submission["y"].astype(float)) == {20}
