"""`reproduce` rebuilds a recorded submission, or reports the changed inputs."""

import json
import shutil

import pandas as pd
import pytest
from support import write_competition

from foldstack import Competition, FoldstackError
from foldstack.storage.hashing import get_library_versions

SINGLE_MODEL_SETTINGS = {"models": ["linear"], "method": "mean"}
TUPLE_PARAMETER_MODEL = """
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler
from foldstack import Model

underfitted = make_pipeline(MinMaxScaler((0, 0.01)), LogisticRegression())
MODELS = [Model("mine", underfitted, lambda trial: {"minmaxscaler__feature_range": (0, 5)})]
"""


def test_solution_is_rebuilt_without_output_or_search(tmp_path, fit_tasks, capsys):
    competition = Competition(write_competition(tmp_path, trials=2, method="stack"))
    result = competition.train()
    (tmp_path / "output/run.json").rename(tmp_path / "solution.json")
    shutil.rmtree(tmp_path / "output")
    fit_tasks.clear()
    assert competition.reproduce()
    assert "never scored" in capsys.readouterr().out
    assert (tmp_path / "output/reproduced.csv").read_bytes() == result.csv
    assert len(fit_tasks) == 3 * len(result.record["members"])
    assert "is valid" in str(competition.submit(dry_run=True))


def test_timed_run_is_rebuilt_with_recorded_rounds(tmp_path):
    competition = Competition(write_competition(tmp_path, models=None, method="greedy"))
    result = competition.train(time=2)
    assert competition.reproduce()
    assert (tmp_path / "output/reproduced.csv").read_bytes() == result.csv


def test_ledger_entry_is_rebuilt_without_replacing_submission(tmp_path, kaggle_server, capsys):
    write_competition(tmp_path, competition="demo", **SINGLE_MODEL_SETTINGS)
    competition = Competition(tmp_path)
    submitted = competition.train()
    competition.submit()
    newer = competition.train(seed=1)
    ledger_entry = json.loads((tmp_path / "output/ledger.jsonl").read_text())
    assert competition.reproduce(tmp_path / "output" / ledger_entry["record"])
    assert "Public score: 0.625" in capsys.readouterr().out
    assert (tmp_path / "output/reproduced.csv").read_bytes() == submitted.csv != newer.csv
    assert (tmp_path / "output/submission.csv").read_bytes() == newer.csv


def test_tuple_parameter_round_trips_through_record(tmp_path):
    write_competition(tmp_path, models=["mine"], trials=2, method="vote")
    (tmp_path / "models.py").write_text(TUPLE_PARAMETER_MODEL)
    competition = Competition(tmp_path)
    assert competition.train().record["members"][0]["params"]
    shutil.rmtree(tmp_path / "output/oof")
    assert competition.reproduce()


def test_difference_reports_row_count_and_cause(tmp_path, capsys, monkeypatch):
    write_competition(tmp_path, metric="accuracy", **SINGLE_MODEL_SETTINGS)
    competition = Competition(tmp_path)
    original = competition.train().submission
    test = pd.read_csv(tmp_path / "input/test.csv")
    test.loc[:9, ["a", "b"]] *= -1
    test.to_csv(tmp_path / "input/test.csv", index=False)
    assert not competition.reproduce()
    rebuilt = pd.read_csv(tmp_path / "output/reproduced.csv", dtype=str)
    stdout = capsys.readouterr().out
    assert f"differs in {(rebuilt['y'] != original['y']).sum()} of 30 rows" in stdout
    assert "data (test:" in stdout
    assert not any(cause in stdout for cause in ("(train:", "code (", "version ("))

    (tmp_path / "features.py").write_text("def features(rows): return rows.drop(columns='b')")
    monkeypatch.setitem(get_library_versions(), "scipy", "0.1")
    assert not competition.reproduce()
    stdout = capsys.readouterr().out
    assert "code (features:" in stdout
    assert "version (scipy:" in stdout


def test_unavailable_pinned_member_raises_error(tmp_path):
    Competition(write_competition(tmp_path, **SINGLE_MODEL_SETTINGS)).train()
    (tmp_path / "features.py").write_text("def features(rows): return rows.drop(columns='a')")
    competition = Competition(tmp_path, pin=["linear"])
    competition.train()
    assert competition.reproduce()
    shutil.rmtree(tmp_path / "output/oof")
    with pytest.raises(FoldstackError, match=r"'linear'.*missing"):
        competition.reproduce()
    train = pd.read_csv(tmp_path / "input/train.csv")
    train[:-9].to_csv(tmp_path / "input/train.csv", index=False)
    with pytest.raises(FoldstackError, match=r"data \(train"):
        competition.reproduce()


@pytest.mark.parametrize(
    ("record_text", "message"),
    [(None, "no run record"), ("{", "corrupt"), ('{"format": 1}', "not a run record")],
)
def test_invalid_record_is_rejected(tmp_path, record_text, message):
    if record_text:
        (tmp_path / "solution.json").write_text(record_text)
    with pytest.raises(FoldstackError, match=message):
        Competition(write_competition(tmp_path)).reproduce()
