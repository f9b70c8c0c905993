"""Exporting predictions, and importing external predictions."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss, roc_auc_score
from support import make_tables, write_competition

from foldstack import Competition, FoldstackError

UNCHECKED_FOLDS_TEXT = "folds could not be checked"


def make_multilabel_tables():
    train, test, sample = make_tables()
    return train.assign(z=(train["b"] > 0).astype(int)), test, sample.assign(z=0)


@pytest.mark.parametrize(
    ("target_type", "settings"),
    [
        ("binary", {"trials": 2}),
        ("binary", {"tables": make_multilabel_tables()}),
        ("multiclass", {"repeats": 2}),
        ("regression", {"split": "time", "split_by": "b"}),
    ],
)
def test_shuffled_export_reproduces_the_stack_after_import(tmp_path, target_type, settings):
    exporter, importer = (
        Competition(write_competition(tmp_path / name, target_type, **settings)) for name in "ab"
    )
    expected = exporter.train()
    directory = tmp_path / "exported"
    exporter.export(directory)
    for path in directory.iterdir():
        table = pd.read_csv(path, dtype=str)
        table.sample(frac=1, random_state=0).to_csv(path, index=False)
    for name in ("linear", "knn"):
        paths = directory / f"{name}_oof.csv", directory / f"{name}_test.csv"
        assert UNCHECKED_FOLDS_TEXT not in str(importer.import_predictions(name, *paths))
    result = importer.stack()
    assert (result.csv, result.cv_score) == (expected.csv, expected.cv_score)


class ExternalModel:
    """Predictions for a competition's exported folds, made without foldstack."""

    def __init__(self, directory, target_type="binary", **settings):
        self.directory = directory
        self.competition = Competition(write_competition(directory, target_type, **settings))
        self.competition.export(directory)
        train, test, _ = make_tables(target_type)
        self.y = train["y"]
        # Excluded rows keep a prediction, with no fold.
        self.oof = train[["id"]].merge(pd.read_csv(directory / "folds.csv"), how="left")
        self.test = test[["id"]]
        for table, frame in ((self.oof, train), (self.test, test)):
            probabilities = 1 / (1 + np.exp(-2 * frame["a"]))
            if target_type == "multiclass":
                table["top"] = 0.7 * probabilities
                table["mid"] = 0.3
                table["low"] = 0.7 * (1 - probabilities)
            else:
                table["pred"] = probabilities

    def import_files(self, oof=None, test=None, suffix="csv"):
        """Write the predictions or their replacements, import them, and return the message."""
        contents = {
            self.directory / f"oof.{suffix}": self.oof if oof is None else oof,
            self.directory / f"test.{suffix}": self.test if test is None else test,
        }
        for path, content in contents.items():
            if suffix == "npy":
                np.save(path, content)
            else:
                getattr(content, f"to_{suffix}")(path, index=False)
        return str(self.competition.import_predictions("external", *contents))

    def get_score(self):
        return self.competition.scores().set_index("name").loc["external", "score"]


@pytest.fixture
def external(tmp_path):
    return ExternalModel(tmp_path)


def replace_cell(column, row_index, value):
    return lambda table: table.assign(
        **{column: table[column].mask(table.index == row_index, value)}
    )


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_import_ignores_row_order_fold_numbering_and_label_columns(external, suffix):
    oof = external.oof.assign(fold=7 - external.oof["fold"], y=external.y)[::-1]
    assert UNCHECKED_FOLDS_TEXT not in external.import_files(oof, external.test[::-1], suffix)
    assert external.get_score() == pytest.approx(roc_auc_score(external.y, external.oof["pred"]))
    submitted = external.competition.stack("mean").submission["y"].astype(float)
    np.testing.assert_allclose(submitted, external.test["pred"], atol=1e-5)


def test_import_without_a_fold_column_warns(external):
    assert UNCHECKED_FOLDS_TEXT in external.import_files(external.oof.drop(columns="fold"))


def test_column_named_after_the_negative_class_is_inverted(external):
    oof, test = (
        table.assign(p_0=1 - table["pred"]).drop(columns="pred")
        for table in (external.oof, external.test)
    )
    external.import_files(oof, test)
    assert external.get_score() == pytest.approx(roc_auc_score(external.y, external.oof["pred"]))


@pytest.mark.parametrize("suffix", ["csv", "npy"])
def test_import_ignores_predictions_for_excluded_rows(tmp_path, suffix):
    external = ExternalModel(tmp_path, exclude_rows=["r000", "r001"])
    arrays = (external.oof["pred"], external.test["pred"]) if suffix == "npy" else ()
    external.import_files(*arrays, suffix=suffix)
    expected = roc_auc_score(external.y[2:], external.oof["pred"][2:])
    assert external.get_score() == pytest.approx(expected)


@pytest.mark.parametrize(
    ("role", "corrupt_table", "message"),
    [
        ("oof", lambda table: table[5:], "lacks ids.*'r000', 'r001', 'r002' and 2 more"),
        ("test", lambda table: table[1:], "test.csv lacks ids.*'r120'"),
        ("oof", replace_cell("id", 4, "r003"), "duplicate ids.*'r003'"),
        ("test", replace_cell("id", 4, "unknown"), "has ids.*'unknown'"),
        ("oof", lambda table: table.drop(columns="id"), "no id column 'id'"),
        ("oof", replace_cell("fold", 0, 9), r"other folds; see ids 'r000'\."),
        ("oof", lambda table: table.assign(fold=table.index % 3), "other folds"),
        ("oof", lambda table: table.assign(fold=table["fold"] // 2), "other folds"),
        ("oof", replace_cell("pred", 7, np.nan), "non-finite values at ids 'r007'"),
        ("test", replace_cell("pred", 1, np.inf), "non-finite values at ids 'r121'"),
        ("oof", replace_cell("pred", 2, 1.5), "needs probabilities.*'r002'"),
        ("oof", lambda table: table.assign(pred=1 - table["pred"]), "probability of '0'"),
        ("oof", lambda table: table.assign(pred=make_tables()[0]["y"]), "the labels themselves"),
        ("oof", lambda table: table.drop(columns="pred"), "no prediction column"),
        ("oof", lambda table: table.assign(p_1=0.5), "unknown classes 'pred'"),
        ("test", lambda table: table.assign(**{"trial2:pred": 0.5}), "the same trials"),
    ],
)
def test_invalid_import_reports_the_cause_and_stores_nothing(
    external, role, corrupt_table, message
):
    with pytest.raises(FoldstackError, match=message):
        external.import_files(**{role: corrupt_table(getattr(external, role))})
    assert external.competition.scores().empty


def test_class_columns_are_matched_by_name(tmp_path):
    external = ExternalModel(tmp_path, "multiclass")
    with pytest.raises(FoldstackError, match="unknown classes 'high'"):
        external.import_files(external.oof.rename(columns={"top": "high"}))
    with pytest.raises(FoldstackError, match="one column for each class: 'low', 'mid', 'top'"):
        external.import_files(external.oof.drop(columns="top"))
    external.import_files()
    expected = log_loss(external.y, external.oof[["low", "mid", "top"]])
    assert external.get_score() == pytest.approx(expected)


def test_import_is_idempotent_and_never_overwrites_an_experiment(external):
    assert external.import_files() == external.import_files()
    with pytest.raises(FoldstackError, match="already an experiment 'external'"):
        external.import_files(test=external.test.assign(pred=0.5))
    with pytest.raises(FoldstackError, match="is invalid"):
        external.competition.import_predictions("../up", "oof.csv", "test.csv")


@pytest.mark.parametrize(("column_count", "positive"), [(1, None), (2, None), (2, "0")])
def test_arrays_are_in_file_order_and_sorted_class_order(tmp_path, column_count, positive):
    external = ExternalModel(tmp_path, positive=positive)
    arrays = [table["pred"].to_numpy() for table in (external.oof, external.test)]
    expected = roc_auc_score(external.y, arrays[0])
    if column_count == 2:
        arrays = [np.c_[1 - array, array] for array in arrays]
    assert UNCHECKED_FOLDS_TEXT in external.import_files(*arrays, "npy")
    assert external.get_score() == pytest.approx(expected)


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.full(119, 0.5), r"shape \(119,\)"),
        (np.full(120, "0.5"), "not a numeric array"),
        (np.r_[np.nan, np.full(119, 0.5)], "non-finite values at ids 'r000'"),
    ],
)
def test_invalid_array_is_rejected(external, array, message):
    with pytest.raises(FoldstackError, match=message):
        external.import_files(array, np.full(30, 0.5), "npy")


def test_import_never_unpickles(external, tmp_path):
    marker_path = tmp_path / "unpickled"

    class UnpicklingDetector:
        def __reduce__(self):
            return marker_path.touch, ()

    np.save(tmp_path / "objects.npy", np.array([UnpicklingDetector()] * 120))
    (tmp_path / "pickle.npy").write_bytes(pickle.dumps(UnpicklingDetector()))
    (tmp_path / "pickle.pkl").write_bytes(pickle.dumps(UnpicklingDetector()))
    (tmp_path / "empty.npy").touch()
    for name in ("objects.npy", "pickle.npy", "pickle.pkl", "empty.npy"):
        with pytest.raises(FoldstackError, match=name):
            external.competition.import_predictions("external", tmp_path / name, tmp_path / name)
    assert not marker_path.exists()


def test_ids_that_resemble_spreadsheet_formulas_are_exported_as_parquet(tmp_path):
    tables = [table.assign(id="=" + table["id"]) for table in make_tables()]
    directory = tmp_path / "exported"
    Competition(write_competition(tmp_path, tables=tables)).export(directory)
    assert [path.name for path in directory.iterdir()] == ["folds.parquet"]
    assert pd.read_parquet(directory / "folds.parquet")["id"].equals(tables[0]["id"])
