"""`save`, `load` and `predict`."""

import gzip
import json
import shutil
import zipfile

import numpy as np
import pandas as pd
import pytest
from support import (
    make_competition,
    make_tables,
    replace_in_file,
    run_cli,
    write_competition,
)

import foldstack
from foldstack import Competition, FoldstackError
from foldstack.pipeline import fitted_ensemble, fitted_members, saving
from foldstack.pipeline.model_file import read_manifest

MODEL_NAMES = ["lightgbm", "linear", "mlp", "kernel"]
USER_FILES = {
    "features.py": """
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.preprocessing import TargetEncoder
from helper import clip_values

def features(rows):
    prices = pd.read_csv("lookup/prices.csv", index_col="colour")["price"]
    rows["centred"] = rows["a"] - rows.groupby("colour")["a"].transform("mean")
    return rows.assign(price=rows["colour"].map(prices), clipped=clip_values(rows["b"]))

FEATURE_GROUPS = {"squares": lambda rows: rows.assign(square=rows["a"] ** 2)}
FOLD_FEATURES = make_column_transformer(
    (TargetEncoder(), ["colour"]), remainder="passthrough", verbose_feature_names_out=False
)
""",
    "models.py": """
from sklearn.linear_model import Ridge
from foldstack import Model

class HalvedRidge(Ridge):
    def predict(self, X):
        return super().predict(X) / 2 + 10

MODELS = [Model("halved", HalvedRidge())]
LEVEL2 = Model("ridge", Ridge())

def adjust(oof, new):
    return 0.9 * new.final + 0.1 * new.models["halved"] + oof.y.mean() / 100
""",
    "helper.py": "def clip_values(values):\n    return values.clip(-1, 1)\n",
    "lookup/prices.csv": "colour,price\nred,1\ngreen,2\nblue,7\n",
    "unrelated.csv": "not,copied\n",
    "kaggle.json": "{}",
}


@pytest.fixture
def model_path(tmp_path):
    competition = make_competition(*make_tables(), models=["linear", "knn"])
    competition.train()
    return competition.save(tmp_path / "model.foldstack")


@pytest.mark.parametrize(
    ("target_type", "settings"),
    [
        ("binary", {"metric": "roc_auc"}),
        ("binary", {"metric": "f1", "method": "blend"}),
        ("multiclass", {"metric": "log_loss", "method": "rank"}),
        ("regression", {"metric": "rmsle"}),
        ("regression", {"metric": "rmse", "split": "holdout", "folds": None}),
    ],
)
def test_prediction_of_the_test_table_equals_the_submission(target_type, settings, tmp_path):
    train, test, sample = make_tables(target_type)
    competition = make_competition(train, test, sample, models=MODEL_NAMES, **settings)
    result = competition.train()
    ensemble = foldstack.load(competition.save(tmp_path / "model"))
    assert ensemble.render_submission(test) == result.csv
    if settings["metric"] == "f1":
        assert ensemble.predict(test).tolist() == result.submission["y"].astype(int).tolist()
    elif target_type == "regression":
        np.testing.assert_array_equal(ensemble.predict(test), result.test_predictions)
    else:
        probabilities = ensemble.predict_proba(test)
        expected = result.test_predictions.reshape(len(test), -1)
        np.testing.assert_allclose(probabilities[:, -expected.shape[1] :], expected, atol=1e-6)
        assert (ensemble.predict(test) == ensemble.classes_[probabilities.argmax(axis=1)]).all()


def test_user_code_runs_in_a_new_process_without_the_competition(tmp_path, worker_processes):
    directory = write_competition(tmp_path / "entry", "regression", models=["halved", "linear"])
    for name, text in USER_FILES.items():
        (directory / name).parent.mkdir(exist_ok=True)
        (directory / name).write_text(text)
    competition = Competition(directory)
    expected = competition.train(jobs=1).csv
    path = competition.save(tmp_path / "model")
    shutil.copy(directory / "input/test.csv", tmp_path / "new.csv")
    shutil.rmtree(directory)

    process = run_cli("predict", tmp_path / "new.csv", "--model", path, "-o", tmp_path / "out.csv")
    assert process.returncode == 0, process.stderr
    assert (tmp_path / "out.csv").read_bytes() == expected
    assert read_manifest(path).python is None
    with zipfile.ZipFile(path) as archive:
        copied_names = {name for name in archive.namelist() if name.startswith("code/")}
    expected_names = {"features.py", "models.py", "helper.py", "lookup/prices.csv"}
    assert copied_names == {f"code/{name}" for name in expected_names}


def test_data_files_are_copied_without_credentials(tmp_path):
    directory = write_competition(tmp_path / "entry", "regression", models=["linear"])
    (directory / "input").rename(tmp_path / "tables")
    (directory / "input").symlink_to(tmp_path / "tables")
    (directory / "input/prices.csv").write_text(USER_FILES["lookup/prices.csv"])
    (directory / "input/kaggle.json").write_text("{}")
    (directory / "input/alias.csv").symlink_to("kaggle.json")
    (directory / "features.py").write_text("""
import pandas as pd
MEAN = pd.read_csv("input/train.csv")["a"].mean()

def features(rows, name="prices"):
    prices = pd.read_csv(f"input/{name}.csv", index_col="colour")["price"]
    return rows.assign(price=rows["colour"].map(prices), distance=(rows["a"] - MEAN).abs())
""")
    competition = Competition(directory)
    expected = competition.train().csv
    path = competition.save(tmp_path / "model")
    content = (directory / "input/test.csv").read_bytes()
    (tmp_path / "new.csv.gz").write_bytes(gzip.compress(content))
    shutil.rmtree(tmp_path / "tables")
    assert foldstack.load(path).render_submission(tmp_path / "new.csv") == expected
    with zipfile.ZipFile(path) as archive:
        assert {"code/input/kaggle.json", "code/input/alias.csv"}.isdisjoint(archive.namelist())


@pytest.mark.parametrize(
    ("expression", "message"),
    [("float(PATH.read_text())", r"(?s)fails.*\.power"), ("1 + PATH.exists()", "other values")],
)
def test_unusable_model_is_not_written(expression, message, model_path, tmp_path):
    directory = write_competition(tmp_path / "entry", "regression", models=["linear"])
    (directory / ".power").write_text("2")
    (directory / "features.py").write_text(
        "from pathlib import Path\nPATH = Path('.power')\n"
        f"def features(rows):\n    return rows.assign(c=rows.a ** ({expression}))\n"
    )
    competition = Competition(directory)
    competition.train()
    previous_content = model_path.read_bytes()
    with pytest.raises(FoldstackError, match=message):
        competition.save(model_path)
    assert model_path.read_bytes() == previous_content


def test_path_and_numeric_cells_match_the_trained_levels(tmp_path):
    train, test, sample = make_tables("regression")
    generator = np.random.default_rng(0)
    for table in (train, test):
        table["code"] = generator.choice(["01", "2.50", "1A", "7", "07"], len(table))
        table["tier"] = generator.choice(["None", "gold", ""], len(table))
    directory = write_competition(
        tmp_path / "entry", "regression", tables=(train, test, sample), models=["linear"]
    )
    competition = Competition(directory)
    expected = competition.train().test_predictions
    ensemble = foldstack.load(competition.save(tmp_path / "model"))
    np.testing.assert_array_equal(ensemble.predict(str(directory / "input/test.csv")), expected)
    for number, level in ((1, "01"), (2.5, "2.50"), (7, "7"), (3, "unseen")):
        row = test[:1]
        assert ensemble.predict(row.assign(code=number)) == ensemble.predict(row.assign(code=level))
    with pytest.raises(FoldstackError, match="no table at"):
        ensemble.predict(tmp_path / "absent.csv")


def test_save_fits_only_the_members(tmp_path, fit_tasks):
    competition = make_competition(*make_tables(), models=["linear", "knn"], trials=3)
    competition.train()
    record = competition.stack("mean", models=["knn"]).record
    fit_tasks.clear()
    competition.save(tmp_path / "model")
    assert [task.params for task in fit_tasks] == [record["members"][0]["params"]] * 3


def test_prediction_ignores_column_order_extra_columns_and_other_rows(model_path):
    ensemble = foldstack.load(model_path)
    test = make_tables()[1]
    expected = ensemble.predict_proba(test)
    reordered = test[["colour", "b", "a"]].assign(unknown="x")
    np.testing.assert_array_equal(ensemble.predict_proba(reordered), expected)
    np.testing.assert_array_equal(ensemble.predict_proba(test.astype(str)), expected)
    np.testing.assert_allclose(ensemble.predict_proba(test[3:4]), expected[3:4], atol=1e-5)


def test_unseen_category_is_treated_as_missing(model_path):
    ensemble = foldstack.load(model_path)
    test = make_tables()[1]
    np.testing.assert_array_equal(
        ensemble.predict_proba(test.assign(colour="violet")),
        ensemble.predict_proba(test.assign(colour=None)),
    )


def test_batched_prediction_equals_a_single_batch(model_path, monkeypatch):
    ensemble = foldstack.load(model_path)
    frame = make_tables(row_count=700)[0]
    expected = ensemble.predict_proba(frame)
    monkeypatch.setattr(fitted_ensemble, "FRAME_BATCH_ROW_COUNT", 600)
    monkeypatch.setattr(fitted_members, "BATCH_ROW_COUNT", 250)
    np.testing.assert_allclose(ensemble.predict_proba(frame), expected, atol=1e-5)


def test_missing_column_error_includes_column_name(model_path):
    with pytest.raises(FoldstackError, match="lacks the column 'b'"):
        foldstack.load(model_path).predict(make_tables()[1].drop(columns="b"))


@pytest.mark.parametrize("position", [0.0, 0.5, 0.999])
def test_corrupt_file_error_includes_path(model_path, position):
    content = bytearray(model_path.read_bytes())
    offset = int(position * len(content))
    content[offset : offset + 8] = bytes(255 - value for value in content[offset : offset + 8])
    model_path.write_bytes(content)
    with pytest.raises(FoldstackError, match=r"model\.foldstack is corrupt"):
        foldstack.load(model_path)


def test_library_version_mismatch_is_reported_before_unpickling(model_path, tmp_path):
    manifest = read_manifest(model_path).model_dump()
    manifest["versions"]["scikit-learn"] = "0.1"
    with zipfile.ZipFile(tmp_path / "other", "w") as archive:
        archive.writestr("manifest.json", json.dumps(manifest))
        archive.writestr("ensemble.pickle", b"not a pickle")
    with pytest.raises(FoldstackError, match=r"scikit-learn 0\.1 \(here: "):
        foldstack.load(tmp_path / "other")


def test_ensemble_with_an_import_is_rejected(tmp_path, monkeypatch):
    train, test, sample = make_tables()
    competition = make_competition(train, test, sample)
    competition.train()
    for name, table in (("oof", train), ("test", test)):
        probabilities = 1 / (1 + np.exp(-table["a"]))
        pd.DataFrame({"id": table["id"], "p": probabilities}).to_csv(f"{name}.csv", index=False)
    competition.import_predictions("teammate", "oof.csv", "test.csv")
    competition.stack("mean")
    monkeypatch.delattr(saving, "open_recorded_session")  # The error precedes any loading.
    with pytest.raises(FoldstackError, match="uses 'teammate': imported"):
        competition.save(tmp_path / "model")
    assert not (tmp_path / "model").exists()


def test_save_after_a_code_change_is_rejected(tmp_path):
    directory = write_competition(tmp_path)
    (directory / "features.py").write_text("def features(rows):\n    return rows.assign(c=1)\n")
    Competition(directory).train()
    replace_in_file(directory / "features.py", "c=1", "c=rows.a**2")
    with pytest.raises(FoldstackError, match="other code"):
        Competition(directory).save(tmp_path / "model")


def test_save_does_not_replace_another_file(model_path, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(FoldstackError, match="not a foldstack model"):
        foldstack.load(model_path).save(tmp_path / "notes.txt")
    assert (tmp_path / "notes.txt").read_text() == "mine"
