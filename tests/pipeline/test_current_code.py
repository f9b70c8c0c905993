"""Level 2 uses the models of the current code and settings, imports, and pinned experiments."""

import shutil
import subprocess

import pytest
from support import make_tables, replace_in_file, write_competition

from foldstack import Competition, FoldstackError

LEAKING_FEATURES = """
from pathlib import Path
import pandas as pd

def features(rows):
    labels = pd.read_csv(Path(__file__).parent / "input/train.csv").set_index("id")["y"]
    return rows.assign(leak=rows["id"].map(labels).fillna(0))
"""
USER_MODELS = """
from sklearn.linear_model import LogisticRegression
from foldstack import Model

def suggest_params(trial):
    return {"C": trial.suggest_float("C", 0.5, 2)}

MODELS = [Model("mine", LogisticRegression(C=1.0), suggest_params)]
"""


def get_experiment_names(result):
    return {member["experiment"] for member in result.record["members"]}


def append_settings(directory, text):
    with (directory / "competition.toml").open("a") as file:
        file.write(f"{text}\n")


def create_with_user_model(directory, **settings):
    write_competition(directory, **{"models": ["linear", "mine"], "method": "mean"} | settings)
    (directory / "models.py").write_text(USER_MODELS)
    return Competition(directory)


def run_git(directory, *arguments):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid"]
    subprocess.run(["git", *identity, *arguments], cwd=directory, check=True, capture_output=True)


def test_removed_leak_restores_submission_and_clone_reproduces_it(tmp_path):
    directory = write_competition(tmp_path / "original")
    competition = Competition(directory)
    first = competition.train()
    (directory / "features.py").write_text(LEAKING_FEATURES)
    leaking = competition.train()
    assert leaking.cv_score > first.cv_score
    (directory / "features.py").unlink()
    assert competition.stack().csv == first.csv
    assert competition.train().csv == first.csv
    assert {"linear", "linear-2"} <= set(competition.scores()["name"])
    assert "linear-2 minus linear" in str(competition.compare("linear", "linear-2"))

    shutil.copy(directory / "output/run.json", directory / "solution.json")
    run_git(directory, "init")
    run_git(directory, "add", "competition.toml", "input", "solution.json")
    run_git(directory, "commit", "-m", "Add the solution")
    run_git(tmp_path, "clone", "original", "clone")
    assert Competition(tmp_path / "clone").reproduce()
    assert (tmp_path / "clone/output/reproduced.csv").read_bytes() == first.csv


@pytest.mark.parametrize(
    ("old_text", "new_text"), [("C=1.0", "C=0.5"), ("0.5, 2", "0.1, 2"), ('"mine"', '"other"')]
)
def test_edited_model_makes_submission_stale_and_is_excluded(tmp_path, old_text, new_text):
    competition = create_with_user_model(tmp_path)
    assert get_experiment_names(competition.train()) == {"linear", "mine"}
    replace_in_file(tmp_path / "models.py", old_text, new_text)
    with pytest.raises(FoldstackError, match=r"(?i)train"):
        competition.submit(dry_run=True)
    assert get_experiment_names(competition.stack()) == {"linear"}


def test_stack_fails_when_all_experiments_are_stale(tmp_path):
    competition = Competition(write_competition(tmp_path))
    first = competition.train()
    (tmp_path / "features.py").write_text("def features(rows): return rows.drop(columns='b')")
    with pytest.raises(FoldstackError, match="foldstack train"):
        competition.stack()
    assert (tmp_path / "output/submission.csv").read_bytes() == first.csv


def test_model_removed_from_settings_is_excluded_from_stack(tmp_path):
    competition = Competition(write_competition(tmp_path, method="mean"))
    competition.train()
    replace_in_file(tmp_path / "competition.toml", ', "knn"', "")
    assert get_experiment_names(competition.train()) == {"linear"}


def test_models_flag_extends_unchanged_models_until_next_run(tmp_path):
    competition = Competition(write_competition(tmp_path, models=["linear"], method="mean"))
    first = competition.train()
    extended = competition.train(models=["knn"])
    assert get_experiment_names(extended) == {"linear", "knn"}
    assert competition.stack().csv == extended.csv
    assert competition.train().csv == first.csv


def test_models_flag_accumulates_without_models_setting(tmp_path):
    competition = Competition(write_competition(tmp_path, models=None, method="mean"))
    competition.train(models=["linear"])
    assert get_experiment_names(competition.train(models=["knn"])) == {"linear", "knn"}


def test_pinned_experiment_is_included_in_stack(tmp_path):
    competition = create_with_user_model(tmp_path, models=["mine"])
    competition.train()
    replace_in_file(tmp_path / "models.py", "C=1.0", "C=0.01")
    assert get_experiment_names(competition.train()) == {"mine-2"}
    append_settings(tmp_path, 'pin = ["mine"]')
    assert get_experiment_names(competition.stack()) == {"mine", "mine-2"}
    assert competition.reproduce()


def test_unknown_pin_fails_before_training(tmp_path):
    with pytest.raises(FoldstackError, match=r"pin.*linear-9"):
        Competition(write_competition(tmp_path, pin=["linear-9"])).train()
    assert not list(tmp_path.glob("output/oof/*/*"))


def test_import_is_included_in_stack_after_code_change(tmp_path):
    competition = Competition(write_competition(tmp_path, models=["linear"], method="mean"))
    competition.train()
    competition.export(tmp_path / "exported")
    competition.import_predictions(
        "teammate", tmp_path / "exported/linear_oof.csv", tmp_path / "exported/linear_test.csv"
    )
    (tmp_path / "features.py").write_text("def features(rows): return rows.drop(columns='b')")
    assert get_experiment_names(competition.train()) == {"teammate", "linear-2"}


@pytest.mark.parametrize("name", ["mine", "mine-2"])
def test_leave_out_matches_model_or_experiment_name(tmp_path, name):
    competition = create_with_user_model(tmp_path)
    competition.train()
    replace_in_file(tmp_path / "models.py", "C=1.0", "C=0.5")
    append_settings(tmp_path, f'leave_out = ["{name}"]')
    assert get_experiment_names(competition.train()) == {"linear"}


def test_shorter_search_after_longer_equals_fresh_run(tmp_path):
    used, fresh = (
        Competition(write_competition(tmp_path / name, models=["linear"])) for name in "ab"
    )
    longer = used.train(trials=20)
    expected = fresh.train(trials=1).csv
    assert used.train(trials=1).csv == expected != longer.csv
    assert used.stack().csv == expected
    assert used.train(trials=20).csv == longer.csv


def test_user_level2_is_not_overridden(tmp_path):
    write_competition(tmp_path, tables=make_tables(row_count=300))
    (tmp_path / "models.py").write_text(
        "from sklearn.dummy import DummyClassifier\n"
        "from foldstack import Model\n"
        'LEVEL2 = Model("prior", DummyClassifier())\n'
    )
    result = Competition(tmp_path).train()
    assert result.record["level2"]["method"] == "stack"
    assert result.submission["y"].nunique() == 1
