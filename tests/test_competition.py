import inspect
import json
from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score
from support import make_competition, make_tables, write_competition, write_tables

import foldstack
from foldstack import Competition, FoldstackError

FAST_SETTINGS = {"metric": "roc_auc", "folds": 3, "models": ["linear"], "trials": 1}


def test_frames_and_directories_produce_the_same_submission(tmp_path):
    tables = make_tables()
    result = make_competition(*tables).train()
    assert all(table.equals(copy) for table, copy in zip(tables, make_tables(), strict=True))
    assert Path("output/submission.csv").read_bytes() == result.csv
    assert json.loads(Path("output/run.json").read_text())["cv_score"] == result.cv_score
    assert Competition(write_competition(tmp_path, **FAST_SETTINGS)).train().csv == result.csv
    from_input = Competition(input=tmp_path / "input", output="other", **FAST_SETTINGS)
    assert from_input.train().csv == result.csv


def test_result_returns_numeric_predictions():
    train, test, sample = make_tables()
    result = make_competition(train, test, sample).train()
    assert roc_auc_score(train["y"], result.oof_predictions) == pytest.approx(result.cv_score)
    np.testing.assert_allclose(result.test_predictions, result.submission["y"].astype(float))
    assert len(result.record["fold_scores"]) == 3


def test_named_index_is_the_id():
    train, test, _ = make_tables()
    result = make_competition(train.set_index("id"), test.set_index("id")).train()
    assert result.submission["id"].tolist() == test["id"].tolist()


def test_training_writes_only_to_the_output_directory(tmp_path):
    input_directory = write_tables(tmp_path / "input", *make_tables(row_count=40))
    directories = [input_directory, Path.cwd(), Path.home()]
    initial_paths = [sorted(directory.rglob("*")) for directory in directories]
    for directory in directories:
        directory.chmod(0o555)
    try:
        settings = FAST_SETTINGS | {"models": ["catboost"], "folds": 2}
        Competition(input=input_directory, output=tmp_path / "out", **settings).train()
    finally:
        for directory in directories:
            directory.chmod(0o755)
    assert [sorted(directory.rglob("*")) for directory in directories] == initial_paths
    assert (tmp_path / "out/submission.csv").exists()


def test_methods_run_the_experiment_commands(tmp_path):
    competition = Competition(write_competition(tmp_path))
    competition.train()
    assert {"linear", "knn"} <= set(competition.scores()["name"])
    assert competition.stack("mean").record["level2"]["method"] == "mean"
    assert "knn" in competition.compare("linear", "knn")
    assert competition.reproduce()
    competition.export(tmp_path / "shared")
    assert any((tmp_path / "shared").iterdir())
    competition.delete("knn")
    assert "knn" not in set(competition.scores()["name"])


def test_invalid_arguments_raise_errors():
    with pytest.raises(TypeError, match="both"):
        Competition(train=make_tables()[0])
    with pytest.raises(TypeError, match="DataFrame"):
        Competition(train="train.csv", test="test.csv")
    with pytest.raises(FoldstackError, match="Did you mean 'folds'"):
        make_competition(*make_tables(), fold=3)


@pytest.mark.parametrize("name", sorted(set(foldstack.__all__) - {"FoldstackError"}))
def test_public_name_has_a_signature_and_a_docstring(name):
    public_object = getattr(foldstack, name)
    assert inspect.signature(public_object).parameters
    assert public_object.__doc__
