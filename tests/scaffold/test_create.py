"""`foldstack new` on local and downloaded tables."""

import gzip
import re
import shutil
import tomllib
from pathlib import Path

import pandas as pd
import pytest
from support import make_tables, write_tables
from typer.testing import CliRunner

from foldstack import Competition, FoldstackError
from foldstack.cli import app


def invoke_cli(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def run_new(*flags, tables=None):
    """Create ./mine from ./data, and return its settings and the printed summary."""
    if tables:
        write_tables(Path("data"), *tables)
    summary = invoke_cli("new", "mine", "--from", "data", *flags)
    return tomllib.loads(Path("mine/competition.toml").read_text()), summary


def train_linear_model():
    return Competition("mine", models=["linear"], trials=1, folds=3).train()


@pytest.mark.parametrize(
    ("target_type", "metric", "description"),
    [
        ("binary", "accuracy", "a label"),
        ("binary", "roc_auc", "the probability of '1'"),
        ("multiclass", "log_loss", "a probability for each class"),
        ("regression", "rmsle", "a number"),
    ],
)
def test_layout_is_printed_and_saved(target_type, metric, description):
    train, test, sample = make_tables(target_type)
    settings, summary = run_new(
        "--metric", metric, tables=(train.assign(late=train.a), test, sample)
    )
    assert settings == {"id": "id", "target": "y", "metric": metric, "train_only": ["late"]}
    assert all(text in summary for text in (target_type, description, "'late'"))


def test_several_targets_are_printed_and_saved():
    train, test, sample = make_tables()
    tables = train.assign(z=(train.b > 0).astype(int)), test, sample.assign(z=0)
    settings, summary = run_new("--metric", "roc_auc", tables=tables)
    assert settings["target"] == ["y", "z"]
    assert re.search(r"Targets: +y, z", summary)


def add_target_candidate(train, test, sample):
    return train.assign(z=train.a), test, sample.rename(columns={"y": "p"})


def add_ambiguous_dates(train, test, sample):
    return train.assign(d="01/02/2024"), test.assign(d="01/03/2024"), sample


def add_ambiguous_numbers(train, test, sample):
    return train[["id", "y"]].assign(n="1,234"), test[["id"]].assign(n="5"), sample


@pytest.mark.parametrize(
    ("modify_tables", "flags", "expected"),
    [
        (add_target_candidate, ["--target", "y"], {"target": "y"}),
        (add_ambiguous_dates, ["--day-first"], {"day_first": True}),
        (add_ambiguous_numbers, ["--decimal", ","], {"decimal": ","}),
    ],
)
def test_ambiguous_tables_require_a_flag(modify_tables, flags, expected):
    with pytest.raises(FoldstackError, match=flags[0]):
        run_new("--metric", "roc_auc", tables=modify_tables(*make_tables()))
    assert not Path("mine").exists()
    assert run_new("--metric", "roc_auc", *flags)[0].items() >= expected.items()


@pytest.mark.parametrize("name", ["competition.toml", "Makefile", "models.py", "input/train.csv"])
def test_existing_file_is_not_overwritten(name):
    path = Path("mine", name)
    path.parent.mkdir(parents=True)
    path.write_text("existing")
    with pytest.raises(FoldstackError, match="Nothing was changed"):
        run_new("--metric", "roc_auc", tables=make_tables())
    assert [path.read_text() for path in Path("mine").rglob("*") if path.is_file()] == ["existing"]


def test_test_column_removed_later_is_rejected():
    train, test, sample = make_tables()
    run_new("--metric", "roc_auc", tables=(train, test, sample))
    write_tables(Path("mine/input"), train, test.drop(columns="a"), sample)
    with pytest.raises(FoldstackError, match="test table lacks the column 'a'"):
        train_linear_model()


def test_code_competition_summary_suggests_bundle(kaggle_server):
    kaggle_server.competition |= {"isKernelsSubmissionsOnly": True}
    _, summary = run_new("--competition", "demo", "--metric", "roc_auc", tables=make_tables())
    assert "code competition" in summary
    assert "foldstack bundle" in summary


def test_local_tables_with_metric_do_not_need_kaggle(kaggle_server):
    kaggle_server.faults["GetCompetition"] = (500, b"")
    settings, _ = run_new("--competition", "demo", "--metric", "f1", tables=make_tables())
    assert (settings["competition"], settings["metric"]) == ("demo", "f1")


def test_unused_table_is_reported_unless_it_is_the_extra_file():
    write_tables(Path("data"), *make_tables())
    shutil.make_archive("data/train.csv", "zip", "data", "train.csv")
    make_tables(row_count=50, seed=1)[0].drop(columns="id").to_csv("data/original.csv", index=False)
    summary = invoke_cli("new", "other", "--from", "data", "--metric", "roc_auc")
    assert re.search(r"Unused tables: 'original\.csv'\. .*--extra-file", summary)
    settings, summary = run_new("--metric", "roc_auc", "--extra-file", "original.csv")
    assert settings["extra_file"] == "original.csv"
    assert "50 extra" in summary
    assert "Unused" not in summary
    assert Path("mine/input/original.csv").exists()


@pytest.mark.parametrize("target_type", ["binary", "multiclass", "regression"])
@pytest.mark.parametrize("flags", [[], ["--competition", "demo"]])
def test_metric_is_never_inferred_from_tables(target_type, flags):
    with pytest.raises(FoldstackError, match="--metric"):
        run_new(*flags, tables=make_tables(target_type))
    assert not Path("mine").exists()


def test_metric_comes_from_kaggle(kaggle_server):
    kaggle_server.competition = {"evaluationMetric": "Root Mean Squared Logarithmic Error"}
    settings, _ = run_new("--competition", "demo", tables=make_tables("regression"))
    assert settings["metric"] == "rmsle"


@pytest.mark.parametrize("kaggle_name", ["Host's Own Score", ""])
def test_unmapped_kaggle_metric_stops_before_download(kaggle_server, kaggle_name):
    kaggle_server.competition = {"evaluationMetric": kaggle_name}
    with pytest.raises(FoldstackError, match=f"{kaggle_name}.*--metric"):
        invoke_cli("new", "mine", "--competition", "demo")
    assert kaggle_server.calls == ["GetCompetition"]


def test_file_flags_copy_nested_compressed_and_partitioned_tables():
    train, test, sample = make_tables()
    Path("data/parts/history.parquet").mkdir(parents=True)
    train[:60].to_parquet("data/parts/history.parquet/0.parquet", index=False)
    train[60:].to_parquet("data/parts/history.parquet/1.parquet", index=False)
    Path("data/parts/future.csv.gz").write_bytes(gzip.compress(test.to_csv(index=False).encode()))
    sample.to_csv("format.csv", index=False)
    settings, summary = run_new(
        *("--metric", "roc_auc"),
        *("--train-file", "parts/history.parquet"),
        *("--test-file", "parts/future.csv.gz"),
        *("--sample-file", Path("format.csv").resolve()),
    )
    assert "120 to train on" in summary
    assert settings["sample_file"] == "format.csv"
    Path("data").rename("moved")
    assert train_linear_model().submission["id"].tolist() == test["id"].tolist()


def test_id_flag_accepts_several_columns():
    tables = [
        table.assign(item=table.index // 3, outlet=table.index % 3).drop(columns="id")
        for table in make_tables("regression")
    ]
    tables[2] = tables[2][["item", "outlet", "y"]]
    settings, _ = run_new("--metric", "rmse", "--id", "item,outlet", tables=tables)
    assert settings["id"] == ["item", "outlet"]
    assert list(train_linear_model().submission) == ["item", "outlet", "y"]


def test_positive_flag_is_saved():
    settings, summary = run_new("--metric", "roc_auc", "--positive", "0", tables=make_tables())
    assert settings["positive"] == "0"
    assert "probability of '0'" in summary


def test_label_order_flag_is_saved():
    train, test, _ = make_tables("multiclass")
    tables = train, test, test[["id"]].assign(y="low")
    flags = "--metric", "quadratic_kappa", "--label-order", "low, mid,top"
    assert run_new(*flags, tables=tables)[0]["label_order"] == ["low", "mid", "top"]


@pytest.mark.parametrize(("test_start", "expected"), [("2024-06-01", "time"), ("2024-02-01", None)])
def test_time_split_is_written_only_if_test_dates_follow_train(test_start, expected):
    train, test, sample = make_tables("regression")
    train["date"] = pd.date_range("2024-01-01", periods=len(train))
    test["date"] = pd.date_range(test_start, periods=len(test))
    settings, summary = run_new("--metric", "rmse", tables=(train, test, sample))
    assert settings.get("split") == expected
    assert (settings.get("split_by") == "date") == ("'date' follow" in summary) == bool(expected)
