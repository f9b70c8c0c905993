"""`bundle` without downloads. scripts/check_bundle.py runs the notebook on Kaggle's Python."""

import ast
import json
import subprocess
import sys
import zipfile
from importlib import metadata
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import make_tables, write_competition

import foldstack
from foldstack import Competition, FoldstackError
from foldstack.kaggle import dependencies, notebook, wheels
from foldstack.kaggle.inference import write_submission
from foldstack.kaggle.isolation import isolate_kaggle_package

FEATURES_SOURCE = "def features(frame): return frame.assign(c=lambda rows: rows.a * rows.b)\n"
DATASET_DIRECTORY = Path("bundle/dataset")


@pytest.fixture(autouse=True)
def requested_wheels(monkeypatch):
    """Replaces the download, and lists the requirements that it received."""
    requirements = []
    monkeypatch.setattr(wheels, "download_wheels", lambda items, _: requirements.extend(items))
    return requirements


@pytest.fixture
def skipped_probe(monkeypatch):
    monkeypatch.setattr(dependencies, "find_loaded_packages", lambda *_: set())


def train_competition(tables=None):
    settings = {"competition": "demo", "models": ["linear"], "method": "mean"}
    write_competition(Path("mine"), tables=tables, **settings)
    Path("mine/features.py").write_text(FEATURES_SOURCE)
    competition = Competition("mine")
    competition.train()
    return competition


def predict_hidden_tables(test, sample):
    directory = Path("input/competitions/demo")
    directory.mkdir(parents=True)
    test.to_csv(directory / "test.csv", index=False)
    if sample is not None:
        sample.to_csv(directory / "sample_submission.csv", index=False)
    write_submission(DATASET_DIRECTORY, Path("input"), Path("submission.csv"))
    return pd.read_csv("submission.csv")


def predict_probabilities(test):
    return foldstack.load(DATASET_DIRECTORY / "model.foldstack").predict_proba(test)[:, 1]


def test_bundle_has_code_and_only_the_required_wheels(requested_wheels):
    text = train_competition().bundle("bundle")
    assert "kaggle kernels push" in text
    assert "INSERT_USERNAME" in text
    assert f"pandas=={pd.__version__}" in requested_wheels
    names = {requirement.partition("==")[0] for requirement in requested_wheels}
    assert {"scikit-learn", "python-dateutil"} <= names
    assert names.isdisjoint({"catboost", "xgboost-cpu", "kaggle", "optuna", "matplotlib", "dask"})
    with zipfile.ZipFile(DATASET_DIRECTORY / "code.zip") as archive:
        assert archive.read("features.py").decode() == FEATURES_SOURCE


@pytest.mark.parametrize("sample_kind", ["reversed", "stale", "absent"])
def test_test_table_with_different_row_count_is_predicted(skipped_probe, sample_kind):
    train_competition().bundle("bundle")
    test = make_tables(row_count=50, seed=1)[0].drop(columns="y")
    samples = {"reversed": test[["id"]].assign(y=0)[::-1], "stale": make_tables()[2]}
    submission = predict_hidden_tables(test, samples.get(sample_kind))
    expected_rows = test[::-1] if sample_kind == "reversed" else test
    assert submission["id"].tolist() == expected_rows["id"].tolist()
    np.testing.assert_allclose(submission["y"], predict_probabilities(expected_rows), atol=1e-6)


def test_positional_ids_come_from_the_hidden_sample(skipped_probe):
    train, test, sample = (table.drop(columns="id") for table in make_tables())
    sample.insert(0, "row", range(len(sample)))
    train_competition((train, test, sample)).bundle("bundle")
    hidden_test = train.drop(columns="y")[:40]
    submission = predict_hidden_tables(hidden_test, pd.DataFrame({"row": range(60, 100), "y": 0}))
    assert submission["row"].tolist() == list(range(60, 100))
    np.testing.assert_allclose(submission["y"], predict_probabilities(hidden_test), atol=1e-6)


def test_missing_test_table_error_includes_override_variable(skipped_probe):
    train_competition().bundle("bundle")
    with pytest.raises(FoldstackError, match="TEST_FILE"):
        write_submission(DATASET_DIRECTORY, Path("bundle"), Path("submission.csv"))
    write_submission(
        DATASET_DIRECTORY, Path("bundle"), Path("out.csv"), Path("mine/input/test.csv")
    )
    expected = pd.read_csv("mine/output/submission.csv")
    pd.testing.assert_frame_equal(pd.read_csv("out.csv"), expected, atol=1e-6)


def test_kaggle_client_accepts_the_metadata(skipped_probe, kaggle_server, monkeypatch):
    monkeypatch.delenv("KAGGLE_USERNAME")
    monkeypatch.setenv("KAGGLE_API_TOKEN", kaggle_server.secret)
    train_competition().bundle("bundle")
    kaggle_server.faults["GetDatasetStatus"] = (404, b"")
    with isolate_kaggle_package():
        from kaggle.api.kaggle_api_extended import KaggleApi

        api = KaggleApi()
        api.authenticate()
        api.dataset_create_new("bundle/dataset")
        api.kernels_push("bundle/notebook")
    dataset = kaggle_server.requests["CreateDataset"]
    kernel = kaggle_server.requests["SaveKernel"]
    assert dataset["isPrivate"]
    assert len(dataset["files"]) == len(list(DATASET_DIRECTORY.iterdir())) - 1
    assert kernel["datasetDataSources"] == [f"someone/{dataset['slug']}"]
    assert kernel["competitionDataSources"] == ["demo"]
    assert kernel["enableInternet"] is False
    for cell in json.loads(kernel["text"])["cells"]:
        ast.parse(cell["source"], feature_version=(3, 13))


def test_only_the_files_of_an_earlier_bundle_are_replaced(skipped_probe, monkeypatch):
    competition = train_competition()
    with pytest.raises(FoldstackError, match="not a foldstack bundle"):
        competition.bundle("mine")
    with monkeypatch.context() as patch:
        patch.setattr(wheels, "download_wheels", lambda _, path: (path / "old.whl").touch())
        competition.bundle("bundle")
    (DATASET_DIRECTORY / "notes.txt").touch()
    competition.bundle("bundle")
    assert not (DATASET_DIRECTORY / "old.whl").exists()
    assert (DATASET_DIRECTORY / "notes.txt").exists()


@pytest.mark.skipif(sys.version_info < (3, 14), reason="Kaggle's Python would load the bytecode.")
def test_model_with_bytecode_is_rejected():
    write_competition(Path("mine"), models=["linear"])
    competition = Competition("mine", features=lambda frame: frame)
    competition.train()
    with pytest.raises(FoldstackError, match=r"bytecode.*features\.py"):
        competition.bundle("bundle")
    assert not Path("bundle").exists()


def test_imports_are_found_and_newer_syntax_is_rejected():
    source = b"import a.b\ndef f():\n    from c.d import e\n    from . import g"
    assert dependencies.find_imported_packages({"helper.py": source}) == {"a", "c"}
    with pytest.raises(FoldstackError, match=r"helper\.py, line .*3\.13"):
        dependencies.find_imported_packages({"helper.py": b"try: a\nexcept A, B: pass"})


def test_requirements_include_user_imports_but_not_optional_ones():
    requirements = wheels.resolve_requirements({"xgboost", "psutil"}, {"pytest", "json", "helper"})
    names = {requirement.partition("==")[0] for requirement in requirements}
    assert {"xgboost-cpu", "numpy", "pytest", "pluggy"} <= names
    assert "psutil" not in names


def test_foldstack_wheel_installs(tmp_path):
    path = wheels.build_foldstack_wheel(tmp_path)
    options = ["--quiet", "--no-index", "--no-deps", "--no-compile", "--target", "site"]
    subprocess.run([sys.executable, "-m", "pip", "install", *options, path], check=True)
    (distribution,) = metadata.distributions(path=["site"])
    assert distribution.version == metadata.version("foldstack")
    assert Path("site/foldstack/__init__.py").read_bytes() == Path(foldstack.__file__).read_bytes()


@pytest.mark.parametrize("name", ["a", "My Entry_2", "long-" * 20, "__"])
def test_resource_names_are_valid_slugs(name):
    for slug in notebook.build_resource_names(name):
        assert 6 <= len(slug) <= 50
        assert all(word.isalnum() and word == word.lower() for word in slug.split("-"))
