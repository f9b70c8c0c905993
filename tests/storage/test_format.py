"""Every release must open each output directory in tests/fixtures completely."""

import shutil

import numpy as np
import optuna
import pandas as pd
import pytest
from support import ROOT
from typer.testing import CliRunner

from foldstack import Competition
from foldstack.cli import app
from foldstack.storage.artifacts import ArtifactStore
from foldstack.storage.experiments import load_experiments
from foldstack.storage.files import FORMAT_VERSION
from foldstack.storage.hashing import hash_file
from foldstack.storage.ledger import read_ledger
from foldstack.storage.output import OutputDirectory
from foldstack.storage.records import count_differing_rows, read_record
from foldstack.storage.studies import open_study

INDEX_COLUMNS = ["id", "row", "fold", "is_test"]


@pytest.fixture(params=range(1, FORMAT_VERSION + 1))
def directory(request, tmp_path):
    return shutil.copytree(ROOT / f"tests/fixtures/format-{request.param}", tmp_path / "stored")


@pytest.fixture
def output(directory):
    return OutputDirectory(directory / "output")


def test_every_artifact_opens_and_matches_pandas(directory, output):
    train, test = (pd.read_csv(directory / f"input/{role}.csv") for role in ("train", "test"))
    paths = list(output.root.rglob("*.parquet"))
    kinds = {path.relative_to(output.root).parts[0] for path in paths}
    assert kinds == {"oof", "stopping", "imports", "runs"}
    for path in paths:
        expected = pd.read_parquet(path).drop(columns=INDEX_COLUMNS, errors="ignore")
        store = ArtifactStore(
            output.root, pd.Index(train["id"]), pd.Index(test["id"]), train["part"], list(expected)
        )
        stem = path.relative_to(output.root).with_suffix("").as_posix()
        key, _, split_index = stem.rpartition("-")
        np.testing.assert_array_equal(store.load(key, int(split_index)).values, expected)


def test_every_experiment_opens_with_its_predictions(directory, output):
    experiments = load_experiments(output.experiments_directory)
    names = {experiment.name for experiment in experiments}
    assert names >= {"linear", "lightgbm", "anna", "run-1"}
    competition = Competition(directory)
    assert set(competition.scores()["name"]) == names
    for experiment in experiments:
        assert f"{experiment.score:.5f}" in str(competition.compare("anna", experiment.name))


@pytest.mark.parametrize(("model_name", "trial_count"), [("linear", 2), ("lightgbm", 1)])
def test_study_opens_with_optuna(output, model_name, trial_count):
    (path,) = output.studies_directory.glob(f"{model_name}-*.log")
    storage = optuna.storages.JournalStorage(optuna.storages.journal.JournalFileBackend(str(path)))
    study = optuna.load_study(study_name=model_name, storage=storage)
    assert len(study.trials) == trial_count
    assert open_study(path, model_name).best_params == study.best_params != {}


def test_import_can_be_stacked(directory):
    result = Competition(directory, leave_out=["linear", "lightgbm"]).stack()
    expected = pd.read_csv(directory / "test.csv")["p"]
    np.testing.assert_allclose(result.submission["y"].astype(float), expected, atol=1e-5)


def test_pinned_experiments_can_be_stacked(directory):
    members = Competition(directory, pin=["linear", "lightgbm"]).stack().record["members"]
    assert {member["experiment"] for member in members} == {"anna", "lightgbm", "linear"}


def test_ledger_and_records_open(directory, output):
    (ledger_entry,) = read_ledger(output.ledger_path)
    record = read_record(output.record_path)
    assert read_record(output.root / ledger_entry.record) == record
    assert ledger_entry.sha256 == record.submission_sha256 == hash_file(output.submission_path)
    assert count_differing_rows(record.row_checksums, output.submission_path.read_bytes()) == 0
    assert "0.62500" in CliRunner().invoke(app, ["-C", str(directory), "ledger"]).stdout
