"""The models of the `neural` extra, on the CPU. `make test-neural` runs this directory."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import r2_score, roc_auc_score
from support import make_tables, read_stored_predictions, run_cli, write_competition
from tabicl._model.tabicl import TabICL

import foldstack
from foldstack import Competition, FoldstackError
from foldstack.models.neural import realmlp, tabicl
from foldstack.models.neural.pytabkit import EpochSchedule
from foldstack.pipeline.project import open_project
from foldstack.pipeline.search_plan import plan_searches
from foldstack.pipeline.session import open_session

TARGET_TYPES = ("binary", "multiclass", "regression")
SMALL_MODELS = """
from foldstack import Model

MODELS = [
    Model("realmlp", "realmlp", params={"n_epochs": 12, "hidden_width": 32}),
    Model("tabm", "tabm", params={"n_epochs": 12, "d_block": 32, "lr": 0.02}),
    Model("tabicl", "tabicl"),
]
"""
TINY_ARCHITECTURE = {
    "embed_dim": 8,
    "num_quantiles": 99,
    "col_num_blocks": 1,
    "col_nhead": 2,
    "col_num_inds": 4,
    "row_num_blocks": 1,
    "row_nhead": 2,
    "row_num_cls": 1,
    "icl_num_blocks": 1,
    "icl_nhead": 2,
    "zero_init": False,
}


def write_checkpoints(directory, seed=0):
    """Write TabICL checkpoints with random weights, which have no predictive skill."""
    directory.mkdir(exist_ok=True)
    torch.manual_seed(seed)
    for name, class_count in ((tabicl.CLASSIFIER_CHECKPOINT, 10), (tabicl.REGRESSOR_CHECKPOINT, 0)):
        config = TINY_ARCHITECTURE | {"max_classes": class_count}
        checkpoint = {"config": config, "state_dict": TabICL(**config).state_dict()}
        torch.save(checkpoint, directory / name)


def create_competition(directory, target_type, names, **settings):
    train, test, sample = make_tables(target_type, row_count=300)
    train.loc[::17, "b"] = np.nan
    test.loc[0, ["a", "colour"]] = np.nan, "unseen"
    settings = {"models": names, "folds": 2, "weights_directory": "weights"} | settings
    write_competition(directory, target_type, (train, test, sample), **settings)
    (directory / "models.py").write_text(SMALL_MODELS)
    write_checkpoints(directory / "weights")
    return Competition(directory), train, test


def assert_has_predictive_skill(directory, name, target_type, y):
    oof = read_stored_predictions(directory / "output", name)[0]
    if target_type == "regression":
        assert r2_score(y, oof.iloc[:, -1]) > 0.6
    else:
        label = y.max()
        assert roc_auc_score(y == label, oof[f"p_{label}"]) > 0.85


@pytest.mark.parametrize("target_type", TARGET_TYPES)
def test_models_learn_and_their_saved_stack_predicts_the_submission(target_type, tmp_path):
    names = ["realmlp", "tabm", "tabicl"]
    directory = tmp_path / "competition"
    competition, train, _ = create_competition(directory, target_type, names, method="mean")
    competition.train()
    for name in ("realmlp", "tabm"):
        assert_has_predictive_skill(directory, name, target_type, train["y"])

    competition.save(tmp_path / "model")
    expected = pd.read_csv(directory / "output/submission.csv", index_col=0)
    test_path = shutil.copy(directory / "input/test.csv", tmp_path)
    shutil.rmtree(directory)
    process = run_cli("predict", test_path, "--model", tmp_path / "model", "-o", "predictions.csv")
    assert process.returncode == 0, process.stderr
    actual = pd.read_csv("predictions.csv", index_col=0)
    pd.testing.assert_frame_equal(actual, expected, atol=1e-6, rtol=0)
    assert [path.name for path in Path().iterdir()] == ["predictions.csv"]


@pytest.mark.parametrize("name", ["realmlp", "tabm", "tabicl"])
@pytest.mark.parametrize("columns", [["a", "b"], ["colour"]])
def test_search_space_trains_on_one_column_type_and_predicts_one_row(name, columns, tmp_path):
    dropped_columns = sorted({"a", "b", "colour"} - {*columns})
    settings = {"drop": dropped_columns, "trials": 3, "metric": "mae"}
    competition, _, test = create_competition(tmp_path, "regression", [name], **settings)
    (tmp_path / "models.py").unlink()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(EpochSchedule, "select_epoch_count", lambda *_: 2)
        assert "failed" not in str(competition.train())
    competition.save(tmp_path / "model")
    model = foldstack.load(tmp_path / "model")
    np.testing.assert_allclose(model.predict(test[:1]), model.predict(test)[:1], rtol=1e-4)


@pytest.mark.parametrize("target_type", TARGET_TYPES)
def test_large_table_realmlp_learns_and_predicts_one_row(target_type, tmp_path, monkeypatch):
    competition, train, test = create_competition(tmp_path, target_type, ["realmlp"], trials=1)
    (tmp_path / "models.py").unlink()
    monkeypatch.setattr(realmlp, "LARGE_ROW_COUNT", 100)
    monkeypatch.setattr(EpochSchedule, "select_epoch_count", lambda *_: 12)
    competition.train()
    assert_has_predictive_skill(tmp_path, "realmlp", target_type, train["y"])
    assert "flat_anneal" in run_cli("-C", tmp_path, "params", "realmlp").stdout
    competition.save(tmp_path / "model")
    model = foldstack.load(tmp_path / "model")
    predict = model.predict if target_type == "regression" else model.predict_proba
    np.testing.assert_allclose(predict(test[:1]), predict(test)[:1], rtol=1e-4)


def test_other_weights_change_the_key(tmp_path):
    create_competition(tmp_path, "binary", ["tabicl"])
    first_key = open_session(open_project(tmp_path)).catalog.get_fit_key("tabicl")
    write_checkpoints(tmp_path / "weights", seed=1)
    assert open_session(open_project(tmp_path)).catalog.get_fit_key("tabicl") != first_key


def test_weights_are_requested_from_the_hub_by_name(tmp_path, monkeypatch):
    competition, *_ = create_competition(tmp_path, "binary", ["tabicl"], weights_directory=None)

    def fail_download(repository, file_name):
        raise ConnectionError("offline")

    monkeypatch.setattr("huggingface_hub.hf_hub_download", fail_download)
    with pytest.raises(FoldstackError, match=r"Cannot download .* Set `weights_directory`"):
        competition.train()

    requests = set()

    def download_file(repository, file_name):
        requests.add((repository, file_name))
        return tmp_path / "weights" / file_name

    monkeypatch.setattr("huggingface_hub.hf_hub_download", download_file)
    competition.train()
    assert requests == {("jingang/TabICL", "tabicl-classifier-v2-20260212.ckpt")}


def test_missing_checkpoint_is_named(tmp_path):
    competition, *_ = create_competition(tmp_path, "binary", ["tabicl"])
    (tmp_path / "weights" / tabicl.CLASSIFIER_CHECKPOINT).unlink()
    with pytest.raises(FoldstackError, match=f"has no {tabicl.CLASSIFIER_CHECKPOINT}"):
        competition.train()


@pytest.mark.parametrize(
    ("settings", "expected_names"),
    [
        ({"time": 10}, set()),
        ({"time": 3600}, {"realmlp", "tabm", "tabicl"}),
        ({"time": 300, "device": "cuda"}, {"realmlp", "tabm", "tabicl"}),
    ],
)
def test_models_join_the_defaults_if_the_budget_allows(settings, expected_names, tmp_path):
    write_competition(tmp_path, models=None, trials=None, **settings)
    project = open_project(tmp_path)
    with project.output.lock():
        plan = plan_searches(open_session(project), {"cpu": 2, "cuda": 2}, returns_pipelines=False)
    names = {search.name for search in plan.searches}
    assert names & {"realmlp", "tabm", "tabicl"} == expected_names


def test_exceeded_row_limit_is_reported(tmp_path, monkeypatch):
    monkeypatch.setitem(tabicl.MAX_CONTEXT_ROWS, "cpu", 100)
    competition, *_ = create_competition(tmp_path, "binary", ["tabicl"])
    assert "more than 100 training rows, of which it takes a sample" in str(competition.train())
