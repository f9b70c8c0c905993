"""`train --name`, the column changes in `scores`, `stack --models` and `restore`."""

import pandas as pd
import pytest
from support import make_tables, replace_in_file, write_competition
from typer.testing import CliRunner

from foldstack import Competition, FoldstackError
from foldstack.cli import app

PRODUCT_FEATURES = """
def features(rows):
    return rows.assign(product=rows["a"] * rows["b"]).drop(columns="colour")
"""


@pytest.fixture
def competition(tmp_path):
    return Competition(write_competition(tmp_path, method="mean"))


def get_experiment_names(result):
    return {member["experiment"] for member in result.record["members"]}


def read_submission(directory):
    return (directory / "output/submission.csv").read_bytes()


def test_name_labels_run_and_prefixes_experiments(competition, fit_tasks):
    assert competition.train(name="base").record["name"] == "base"
    expected_names = {"base", "base-knn", "base-linear"}
    assert set(competition.scores()["name"]) == expected_names
    fit_tasks.clear()
    competition.train()
    assert set(competition.scores()["name"]) == expected_names
    assert not fit_tasks


def test_reused_name_does_not_overwrite_earlier_run(competition, tmp_path):
    first = competition.train(name="idea")
    (tmp_path / "features.py").write_text(PRODUCT_FEATURES)
    assert competition.train(name="idea").record["name"] == "idea-2"
    competition.restore("idea")
    assert read_submission(tmp_path) == first.csv


def test_invalid_name_fails_before_training(competition, fit_tasks):
    with pytest.raises(FoldstackError, match="name"):
        competition.train(name="a/b")
    assert not fit_tasks


def test_experiment_names_skip_user_json_files(competition, tmp_path):
    directory = tmp_path / "output/experiments"
    directory.mkdir(parents=True)
    for name in ("linear", "run-1"):
        (directory / f"{name}.json").write_text('{"note": 1}')
    result = competition.train()
    assert get_experiment_names(result) == {"knn", "linear-2"}
    assert result.record["name"] == "run-2"
    assert (directory / "linear.json").read_text() == '{"note": 1}'


def test_scores_show_added_and_removed_columns(competition, tmp_path):
    competition.train(name="base")
    (tmp_path / "features.py").write_text(PRODUCT_FEATURES)
    competition.train(name="idea")
    scores = competition.scores().set_index("name")
    for name in ("idea", "idea-linear"):
        assert scores.loc[name, "added_columns"] == ["product"]
        assert scores.loc[name, "removed_columns"] == ["colour"]
    assert scores.loc["base", "added_columns"] == []
    assert "+product; -colour" in CliRunner().invoke(app, ["-C", str(tmp_path), "scores"]).stdout


def test_stack_models_accepts_model_and_experiment_names(competition, tmp_path):
    competition.train(name="base")
    (tmp_path / "features.py").write_text(PRODUCT_FEATURES)
    competition.train(name="idea")
    result = competition.stack(models=["linear", "base-knn"], name="final")
    assert get_experiment_names(result) == {"idea-linear", "base-knn"}
    assert result.record["name"] == "final"
    assert "is valid" in competition.submit(dry_run=True)
    assert competition.reproduce()
    with pytest.raises(FoldstackError, match="Did you mean 'base-knn'"):
        competition.stack(models=["base-kmn"])


def test_stack_models_never_selects_stale_experiment_for_model_name(competition, tmp_path):
    competition.train()
    (tmp_path / "features.py").write_text(PRODUCT_FEATURES)
    competition.train()
    with pytest.raises(FoldstackError, match=r"'linear-2'.*`pin`"):
        competition.stack(models=["linear"])
    names = ["linear", "linear-2"]
    assert get_experiment_names(competition.stack(models=names)) == set(names)
    pinned_result = Competition(tmp_path, pin=["linear"]).stack(models=["linear"])
    assert get_experiment_names(pinned_result) == {"linear"}


def test_restored_run_is_submittable_until_next_edit(competition, tmp_path):
    first = competition.train(seed=1)
    (tmp_path / "features.py").write_text(PRODUCT_FEATURES)
    assert competition.train().csv != first.csv
    competition.restore(first.record["name"])
    assert read_submission(tmp_path) == first.csv
    assert "is valid" in competition.submit(dry_run=True)
    replace_in_file(tmp_path / "features.py", "*", "+")
    with pytest.raises(FoldstackError, match="stale"):
        competition.submit(dry_run=True)


def test_restore_rejects_models_corrupt_runs_and_other_test_tables(competition, tmp_path):
    competition.train()
    latest = competition.train(seed=1)
    with pytest.raises(FoldstackError, match="not a run"):
        competition.restore("linear")
    (tmp_path / "output/runs/run-1.csv.gz").write_bytes(b"corrupt")
    with pytest.raises(FoldstackError, match="missing or corrupt"):
        competition.restore("run-1")
    test = pd.read_csv(tmp_path / "input/test.csv")
    test.assign(a=-test["a"]).to_csv(tmp_path / "input/test.csv", index=False)
    with pytest.raises(FoldstackError, match="another test table"):
        competition.restore("run-2")
    assert read_submission(tmp_path) == latest.csv


def read_score_rows(directory):
    lines = CliRunner().invoke(app, ["-C", str(directory), "scores"]).stdout.splitlines()
    return {line.split()[0]: line for line in lines[1:]}


def test_scores_follow_the_restored_run(competition, tmp_path):
    competition.train(name="both")
    expected_weights = competition.scores().set_index("name")["weight"].dropna().to_dict()
    competition.stack(models=["knn"], name="single")
    competition.restore("both")
    scores = competition.scores().set_index("name")
    assert scores["weight"].dropna().to_dict() == expected_weights
    assert list(scores.index[scores["is_submission"]]) == ["both"]
    rows = read_score_rows(tmp_path)
    assert "current submission; members: both-" in rows["both"]
    assert rows["single"].endswith("  members: both-knn")


@pytest.mark.parametrize("metric", ["roc_auc", "log_loss"])
def test_scores_list_each_block_best_first(tmp_path, metric):
    competition = Competition(write_competition(tmp_path, metric=metric, method="mean"))
    competition.train(models=["knn"], name="first")
    competition.train(models=["linear"], name="second")
    assert list(read_score_rows(tmp_path)) == ["second-linear", "first-knn", "second", "first"]


def test_scores_distinguish_other_training_data_from_other_folds(competition, tmp_path):
    competition.train(seed=1, name="seeded")
    competition.train(name="base")
    extra, _, _ = make_tables(seed=1)
    extra.drop(columns="id").to_csv(tmp_path / "input/original.csv", index=False)
    competition = Competition(tmp_path, extra_file="original.csv")
    competition.train(name="extra")
    rows = read_score_rows(tmp_path)
    assert rows["seeded-knn"].endswith("other rows or folds")
    assert rows["base-knn"].endswith("other training data, same folds")
    assert "other" not in rows["extra-knn"]
    assert "extra-knn minus base-knn" in competition.compare("base-knn", "knn")
