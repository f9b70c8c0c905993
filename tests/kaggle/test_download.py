"""`download` through the real `kaggle` package and the mock server."""

import logging
from pathlib import Path

import pytest
from kaggle_mock_server import create_error_response, create_table_archive, create_zip
from support import make_tables

from foldstack import Competition, FoldstackError

ARCHIVE = create_table_archive(*make_tables())


@pytest.fixture
def competition(tmp_path):
    (tmp_path / "competition.toml").write_text('competition = "demo"\nmetric = "roc_auc"')
    return Competition(tmp_path)


def test_truncated_transfer_is_completed(kaggle_server, competition, tmp_path, monkeypatch):
    monkeypatch.setattr("time.sleep", lambda _: None)
    kaggle_server.archive = ARCHIVE
    kaggle_server.faults["data.zip"] = "truncate once"
    competition.download()
    assert (tmp_path / "input/test.csv").read_text() == make_tables()[1].to_csv(index=False)
    assert kaggle_server.calls.count("data.zip") == 2


def test_download_requires_credentials(competition):
    with pytest.raises(FoldstackError, match="no Kaggle credentials"):
        competition.download()


def test_bundled_data_is_used_without_credentials(caplog):
    caplog.set_level(logging.INFO, "foldstack")
    Path("competition.toml").write_text('base = "foldstack.titanic"')
    Competition(".").download()
    assert "Not downloaded from Kaggle" in caplog.text
    assert Path("input/train.csv").exists()


def test_existing_file_is_not_overwritten(kaggle_server, competition, tmp_path):
    kaggle_server.archive = ARCHIVE
    (tmp_path / "input").mkdir()
    (tmp_path / "input/train.csv").write_text("mine")
    competition.download()
    assert (tmp_path / "input/train.csv").read_text() == "mine"
    names = {path.name for path in (tmp_path / "input").iterdir()}
    assert names == {"sample_submission.csv", "test.csv", "train.csv"}


def test_second_download_sends_no_request(kaggle_server, competition):
    kaggle_server.archive = ARCHIVE
    competition.download()
    kaggle_server.calls.clear()
    competition.download()
    assert kaggle_server.calls == []


def test_wrapper_directory_is_removed(kaggle_server, competition, tmp_path):
    names = ["train/train.csv", "test.csv", "sample_submission.csv"]
    kaggle_server.archive = create_zip({f"demo/{name}": "a,b\n1,2" for name in names})
    competition.download()
    assert all((tmp_path / "input" / name).is_file() for name in names)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"<html>Sign in</html>", "not a valid zip"),
        (ARCHIVE[:-40], "not a valid zip"),
        (create_zip({"../../escaped.csv": "x"}), "outside the output directory"),
    ],
    ids=["html", "truncated", "parent path"],
)
def test_invalid_archive_writes_no_file(kaggle_server, competition, tmp_path, content, message):
    kaggle_server.archive = content
    with pytest.raises(FoldstackError, match=message):
        competition.download()
    assert not list(tmp_path.rglob("*.csv"))


@pytest.mark.parametrize("status_code", [403, 404])
def test_rejected_download_error_includes_rules_url_and_slug(
    kaggle_server, competition, status_code
):
    response = create_error_response(status_code, "Permission denied")
    kaggle_server.faults["DownloadDataFiles"] = response
    with pytest.raises(FoldstackError, match=r"Permission denied.*'demo'.*demo/rules"):
        competition.download()
