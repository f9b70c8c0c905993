"""`submit` and `ledger` through the real `kaggle` package and the mock server."""

import json
from pathlib import Path

import pytest
from kaggle_mock_server import create_error_response
from support import write_competition
from typer.testing import CliRunner

from foldstack import Competition, FoldstackError
from foldstack.cli import app
from foldstack.kaggle import isolation, uploads

LEDGER_PATH = Path("output/ledger.jsonl")
RECORD_PATH = Path("output/run.json")
EXPECTED_SCORE = "Public score: 0.625"


def read_ledger_field(name):
    return [json.loads(line)[name] for line in LEDGER_PATH.read_text().splitlines()]


def run_ledger_command():
    return CliRunner().invoke(app, ["ledger"], catch_exceptions=False).stdout


@pytest.fixture
def competition(monkeypatch):
    """A trained competition in the working directory."""
    monkeypatch.setattr(uploads, "INITIAL_POLL_SECONDS", 0.001)
    write_competition(Path(), competition="demo", models=["linear"], method="mean")
    competition = Competition(".")
    competition.train()
    return competition


def test_file_is_uploaded_once_and_recorded(kaggle_server, competition):
    record = json.loads(RECORD_PATH.read_text())
    text = str(competition.submit("first"))
    assert EXPECTED_SCORE in text
    assert record["name"] in text
    assert kaggle_server.uploaded_content == Path("output/submission.csv").read_bytes()
    assert "uploaded before" in str(competition.submit())
    assert read_ledger_field("sha256") == [record["submission_sha256"]]
    assert read_ledger_field("cv_score") == [record["cv_score"]]
    assert read_ledger_field("public_score") == [0.625]
    competition.submit(again=True)
    assert len(kaggle_server.submissions) == 2


def test_upload_is_found_on_a_later_page_without_the_ledger(kaggle_server, competition):
    competition.submit()
    LEDGER_PATH.unlink()
    kaggle_server.submissions += [{"ref": ref, "description": "other"} for ref in range(2, 150)]
    assert EXPECTED_SCORE in str(competition.submit())
    assert kaggle_server.calls.count("CreateSubmission") == 1
    assert read_ledger_field("ref") == [1]


@pytest.mark.parametrize(
    ("method", "fault", "message"),
    [
        ("ListSubmissions", create_error_response(401, "Expired"), "Expired.*KAGGLE_API_TOKEN"),
        ("StartSubmissionUpload", create_error_response(403, "No rules"), "No rules.*demo/rules"),
        (
            "CreateSubmission",
            create_error_response(400, "Used its daily Submission allowance"),
            "allowance.*midnight",
        ),
        (
            "CreateSubmission",
            create_error_response(400, "This competition only accepts Submissions from Notebooks"),
            "code competition.*foldstack bundle",
        ),
        ("CreateSubmission", create_error_response(400, "It is closed"), "It is closed"),
        ("CreateSubmission", (200, {"code": 403, "message": "Flat body"}), "403: Flat body"),
        ("CreateSubmission", create_error_response(429, "Slow down"), "Slow down.*Wait"),
        ("CreateSubmission", (500, b"oops"), "500"),
        ("CreateSubmission", (200, b"<html>"), "no valid response"),
        ("CreateSubmission", (200, {"message": "No ref"}), "did not confirm.*No ref"),
        ("CreateSubmission", "disconnect", "no valid response"),
        ("StartSubmissionUpload", "hang", "Timeout"),
        ("blob", (403, b""), "Could not submit"),
    ],
)
def test_failure_reports_its_reason_and_can_be_retried(
    kaggle_server, competition, monkeypatch, method, fault, message
):
    kaggle_server.faults[method] = fault
    with monkeypatch.context() as patch, pytest.raises(FoldstackError, match=message):
        patch.setattr(isolation, "REQUEST_TIMEOUT", 1 if fault == "hang" else 30)
        competition.submit()
    kaggle_server.faults.clear()
    competition.submit()
    assert len(kaggle_server.submissions) == 1
    assert read_ledger_field("status") == ["complete"]


def test_lost_response_is_recovered_without_second_upload(kaggle_server, competition):
    kaggle_server.faults["CreateSubmission"] = "lose response"
    assert EXPECTED_SCORE in str(competition.submit())
    assert kaggle_server.calls.count("CreateSubmission") == 1


def test_lost_response_is_recovered_by_next_submit(kaggle_server, competition):
    kaggle_server.faults = {"CreateSubmission": "lose response", "ListSubmissions": (200, {})}
    with pytest.raises(FoldstackError):
        competition.submit()
    assert read_ledger_field("status") == ["sending"]
    kaggle_server.faults.clear()
    competition.submit()
    assert len(kaggle_server.submissions) == 1
    assert read_ledger_field("public_score") == [0.625]


def test_scoring_error_is_reported_and_file_is_resent(kaggle_server, competition):
    successful_result = kaggle_server.scoring_result
    reason = f"Wrong header for {kaggle_server.secret}"
    kaggle_server.scoring_result = {"status": "ERROR", "errorDescription": reason}
    with pytest.raises(FoldstackError, match=r"Wrong header for \*\*\*"):
        competition.submit()
    kaggle_server.submissions[0] |= kaggle_server.scoring_result
    kaggle_server.scoring_result = successful_result
    assert EXPECTED_SCORE in str(competition.submit())
    assert read_ledger_field("status") == ["error", "complete"]


def test_ledger_fetches_pending_score(kaggle_server, competition, monkeypatch):
    monkeypatch.setattr(uploads, "SCORE_TIMEOUT_SECONDS", 0.1)
    kaggle_server.faults["GetSubmission"] = create_error_response(404, "Not found")
    assert "pending" in str(competition.submit())
    assert "0.62500" in run_ledger_command()


def test_ledger_fetches_scores_once_published(kaggle_server, competition):
    kaggle_server.scoring_result = {"status": "COMPLETE"}
    assert "not published" in str(competition.submit())
    assert "not published" in run_ledger_command()
    kaggle_server.scoring_result |= {"publicScore": "0.625", "privateScore": "0.5"}
    assert "0.62500 0.50000" in " ".join(run_ledger_command().split())


def test_ledger_is_shown_when_kaggle_fails(kaggle_server, competition):
    competition.submit()
    kaggle_server.faults["ListSubmissions"] = (500, b"")
    assert "0.62500" in run_ledger_command()


def test_corrupt_ledger_error_includes_line_number(competition):
    LEDGER_PATH.write_text("\n{")
    with pytest.raises(FoldstackError, match="line 2, is corrupt"):
        run_ledger_command()


def test_unknown_status_does_not_hide_upload(kaggle_server, competition):
    kaggle_server.scoring_result = {"status": "SOMETHING_NEW"}
    with pytest.raises(FoldstackError, match="is uploaded"):
        competition.submit()
    assert read_ledger_field("ref") == [1]


def test_token_file_is_accepted_or_rejected(kaggle_server, competition, monkeypatch):
    monkeypatch.delenv("KAGGLE_KEY")
    token_path = Path.home() / ".kaggle/access_token"
    token_path.parent.mkdir(exist_ok=True)
    token_path.write_text("expired")
    with pytest.raises(FoldstackError, match="rejected the credentials"):
        competition.submit()
    token_path.write_text(kaggle_server.secret)
    assert EXPECTED_SCORE in str(competition.submit())


def test_key_file_is_used_and_never_printed(kaggle_server, competition, monkeypatch, tmp_path):
    monkeypatch.delenv("KAGGLE_KEY")
    monkeypatch.setenv("KAGGLE_API_TOKEN", "")
    monkeypatch.setenv("KAGGLE_CONFIG_DIR", str(tmp_path))
    content = json.dumps({"username": "someone", "key": kaggle_server.secret})
    (tmp_path / "kaggle.json").write_text(content[:-1])
    with pytest.raises(FoldstackError, match="not a JSON object") as error:
        competition.submit()
    assert kaggle_server.secret not in str(error.value)
    (tmp_path / "kaggle.json").write_text(content)
    assert EXPECTED_SCORE in str(competition.submit())


def test_nothing_is_sent_in_dry_run_or_without_credentials(kaggle_server, competition, monkeypatch):
    assert "nothing was sent" in str(competition.submit(dry_run=True))
    monkeypatch.setenv("KAGGLE_KEY", "")
    assert "NOT uploaded" in str(competition.submit())
    assert kaggle_server.calls == []


def test_prediction_shift_requires_force(kaggle_server, competition):
    record = json.loads(RECORD_PATH.read_text())
    RECORD_PATH.write_text(json.dumps(record | {"prediction_shift": "Shifted."}))
    with pytest.raises(FoldstackError, match=r"Shifted.*--force"):
        competition.submit()
    assert kaggle_server.calls == []
    assert EXPECTED_SCORE in str(competition.submit(force=True))


@pytest.mark.parametrize(
    ("file_name", "appended_text", "message"),
    [
        ("output/submission.csv", "r999,1\n", "not the file"),
        ("input/train.csv", "r999,1,1,red,1\n", r"data \(train"),
        ("competition.toml", 'drop = ["a"]\n', r"setting \(drop"),
        ("features.py", "def features(frame): return frame", r"code \(features"),
    ],
)
def test_stale_file_is_never_uploaded(
    kaggle_server, competition, file_name, appended_text, message
):
    with Path(file_name).open("a") as file:
        file.write(appended_text)
    with pytest.raises(FoldstackError, match=message):
        competition.submit()
    assert kaggle_server.calls == []
