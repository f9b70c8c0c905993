"""`scores`, `compare`, `delete` and `clean`."""

import re

import pytest
from scipy import stats
from support import make_tables, read_stored_predictions, write_competition
from typer.testing import CliRunner

from foldstack import Competition, FoldstackError
from foldstack.cli import app


@pytest.fixture
def competition(tmp_path):
    """Return a trained competition."""
    competition = Competition(write_competition(tmp_path, "regression", metric="mae"))
    competition.train()
    return competition


def compute_absolute_errors(directory, model_name):
    oof, _ = read_stored_predictions(directory / "output", model_name)
    train, _, _ = make_tables("regression")
    return abs(oof["prediction"].to_numpy() - train["y"].to_numpy())


def test_scores_match_stored_predictions(competition, tmp_path):
    scores = competition.scores().set_index("name")
    assert sorted(scores.index) == ["knn", "linear", "run-1"]
    for model_name in ("knn", "linear"):
        errors = compute_absolute_errors(tmp_path, model_name)
        assert scores.loc[model_name, "score"] == pytest.approx(errors.mean())
        assert scores.loc[model_name, "error"] == pytest.approx(stats.sem(errors))
    assert scores["weight"].sum() == pytest.approx(1)


def test_compare_prints_paired_interval_without_training(competition, tmp_path, fit_tasks):
    fit_tasks.clear()
    text = str(competition.compare("knn", "linear"))
    paired_test = stats.ttest_rel(
        compute_absolute_errors(tmp_path, "linear"), compute_absolute_errors(tmp_path, "knn")
    )
    interval = list(map(float, re.search(r"interval (\S+) to (\S+)\.", text).groups()))
    assert interval == pytest.approx(paired_test.confidence_interval(), abs=1e-5)
    assert "linear is significantly better than knn." in text
    assert "linear is significantly better than knn" in str(competition.compare("linear", "knn"))
    assert "is not statistically significant." in str(competition.compare("linear", "run-1"))
    assert not fit_tasks


def test_experiments_on_other_folds_are_marked_and_not_paired(competition):
    competition.train(seed=1, models=["linear"])
    scores = competition.scores().set_index("name")
    assert sorted(scores.index[scores["current"]]) == ["linear-2", "run-2"]
    assert scores["weight"].sum() == pytest.approx(1)
    with pytest.raises(FoldstackError, match=r"linear.* other rows or folds"):
        competition.compare("linear", "linear-2")


def test_delete_is_atomic(competition):
    with pytest.raises(FoldstackError, match="Did you mean 'linear'"):
        competition.delete("knn", "linaer")
    assert len(competition.scores()) == 3
    competition.delete("linear")
    assert {member["experiment"] for member in competition.stack().record["members"]} == {"knn"}


def test_clean_keeps_imports_and_user_files(competition, tmp_path):
    export_directory = tmp_path / "output/exported"
    competition.export(export_directory)
    competition.import_predictions(
        "teammate", export_directory / "knn_oof.csv", export_directory / "knn_test.csv"
    )
    expected_score = compute_absolute_errors(tmp_path, "knn").mean()
    assert CliRunner().invoke(app, ["-C", str(tmp_path), "clean"]).exit_code == 0
    assert not list(tmp_path.glob("output/oof/*/*.parquet"))
    assert (export_directory / "folds.csv").exists()
    assert list(competition.scores()["name"]) == ["teammate"]
    assert competition.stack("mean").cv_score == pytest.approx(expected_score)
