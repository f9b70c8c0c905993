"""The output directory after corruption, a full disk, eviction and a move; and invalid names."""

import errno
import json
import os
import pickle
import re
import shutil
from itertools import count
from pathlib import Path

import optuna
import pandas as pd
import pytest
from support import write_competition
from typer.testing import CliRunner

from foldstack import Competition, FoldstackError
from foldstack.cli import app
from foldstack.storage import artifacts
from foldstack.storage.cleanup import evict_artifacts
from foldstack.storage.files import FORMAT_VERSION
from foldstack.storage.hashing import hash_file
from foldstack.storage.ledger import read_ledger
from foldstack.storage.output import OutputDirectory
from foldstack.storage.records import find_referenced_keys, read_record

NEWER_FORMAT = FORMAT_VERSION + 1


@pytest.fixture
def directory(tmp_path):
    settings = {"competition": "demo", "models": ["linear"], "method": "mean"}
    return write_competition(tmp_path / "competition", **settings)


@pytest.fixture
def competition(directory):
    """Return a trained competition."""
    competition = Competition(directory)
    competition.train()
    return competition


@pytest.fixture
def output(competition, directory):
    return OutputDirectory(directory / "output")


@pytest.fixture
def import_paths(directory, tmp_path):
    """Return the files of a teammate's OOF and test predictions."""
    paths = tmp_path / "oof.csv", tmp_path / "test.csv"
    for role, path in zip(("train", "test"), paths, strict=True):
        frame = pd.read_csv(directory / f"input/{role}.csv")
        probabilities = 0.5 + (2 * frame["a"] - frame["b"]) / 20
        frame[["id"]].assign(p=probabilities).to_csv(path, index=False)
    return paths


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def flip_bit(content, offset):
    return content[:offset] + bytes([content[offset] ^ 1]) + content[offset + 1 :]


def assert_record_matches_submission(output):
    assert output.get_latest_record_path() == output.record_path
    assert read_record(output.record_path).submission_sha256 == hash_file(output.submission_path)


def test_corrupt_artifact_is_retrained(competition, output, fit_tasks):
    expected_content = output.submission_path.read_bytes()
    first_path, second_path, _ = sorted(output.root.glob("oof/*/*.parquet"))
    content = second_path.read_bytes()
    corruptions = b"", content[:-20], flip_bit(content, len(content) // 3), first_path.read_bytes()
    for corrupt_content in corruptions:
        second_path.write_bytes(corrupt_content)
        fit_tasks.clear()
        assert competition.train().csv == expected_content
        assert [task.split_index for task in fit_tasks] == [1]


def test_corrupt_import_is_reported_and_can_be_reimported(competition, output, import_paths):
    competition.import_predictions("anna", *import_paths)
    expected_content = competition.stack().csv
    (path,) = output.root.glob("imports/anna/*.parquet")
    path.write_bytes(flip_bit(path.read_bytes(), 100))
    for command in (competition.stack, competition.train):
        with pytest.raises(FoldstackError, match="'anna' are corrupt"):
            command()
    competition.import_predictions("anna", *import_paths)
    assert competition.stack().csv == expected_content


@pytest.mark.parametrize("suffix", [b'{"op_code":4,"stu', b"invalid\n", b"\xff\n{}\n", b"[]\n"])
def test_corrupt_study_is_repaired(competition, output, suffix):
    (path,) = output.studies_directory.glob("*.log")
    path.write_bytes(path.read_bytes() + suffix)
    competition.train(trials=2)
    storage = optuna.storages.JournalStorage(optuna.storages.journal.JournalFileBackend(str(path)))
    assert len(optuna.load_study(study_name=None, storage=storage).trials) == 2


@pytest.mark.usefixtures("kaggle_server")
def test_full_disk_at_any_write_keeps_earlier_results(
    competition, directory, output, tmp_path, monkeypatch
):
    competition.submit()
    protected_paths = output.submission_path, output.ledger_path
    protected_files = {path: path.read_bytes() for path in protected_paths}
    expected_content = Competition(directory, output=tmp_path / "reference").train(seed=1).csv
    snapshot_directory = shutil.copytree(output.root, tmp_path / "snapshot")
    open_path = Path.open

    def open_on_full_disk(path, mode="r", *arguments, **options):
        file = open_path(path, mode, *arguments, **options)
        if "w" in mode and next(write_indices) >= allowed_write_count:
            with file:
                file.write(b"truncated")
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return file

    for allowed_write_count in count():
        write_indices = count()
        shutil.rmtree(output.root)
        shutil.copytree(snapshot_directory, output.root)
        with monkeypatch.context() as patch:
            patch.setattr(Path, "open", open_on_full_disk)
            try:
                competition.train(seed=1)
                break
            except FoldstackError as error:
                assert "No space left on device" in str(error)
        files = read_files(output.root)
        assert protected_files.items() <= files.items()
        assert b"truncated" not in files.values()
        assert_record_matches_submission(output)
        if allowed_write_count % 4 == 0:
            assert competition.train(seed=1).csv == expected_content
    assert allowed_write_count > 5


def test_full_disk_prevents_upload(competition, output, kaggle_server, monkeypatch):
    open_path = Path.open

    def open_on_full_disk(path, mode="r", *arguments, **options):
        if "w" in mode and output.ledger_path.name in path.name:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return open_path(path, mode, *arguments, **options)

    monkeypatch.setattr(Path, "open", open_on_full_disk)
    with pytest.raises(FoldstackError, match=r"ledger\.jsonl: No space left"):
        competition.submit()
    assert kaggle_server.submissions == []


def test_interrupt_between_submission_and_record_is_recovered(competition, output, monkeypatch):
    earlier_content = output.submission_path.read_bytes()
    replace_path = Path.replace

    def replace_or_interrupt(source, destination):
        if destination == output.record_path:
            raise KeyboardInterrupt
        return replace_path(source, destination)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "replace", replace_or_interrupt)
        competition.train(seed=1)
    assert output.submission_path.read_bytes() != earlier_content
    assert "is valid" in str(competition.submit(dry_run=True))
    assert_record_matches_submission(output)


def test_lock_rejects_writers_and_allows_readers(competition, output):
    with output.lock():
        expected_files = read_files(output.root)
        with pytest.raises(FoldstackError, match="Another foldstack command"):
            competition.train(seed=1)
        assert read_files(output.root) == expected_files
        assert "linear" in competition.scores()["name"].tolist()
        assert "linear" in competition.report().read_text()


@pytest.mark.usefixtures("kaggle_server")
def test_clean_keeps_files_that_cannot_be_rebuilt(competition, directory, output, import_paths):
    competition.import_predictions("anna", *import_paths)
    expected_content = competition.stack().csv
    competition.submit()
    expected_files = {output.ledger_path: output.ledger_path.read_bytes()}
    for name in ("input", "output/imports", "output/submitted"):
        expected_files |= read_files(directory / name)
    assert CliRunner().invoke(app, ["-C", str(directory), "clean"]).exit_code == 0
    assert expected_files.items() <= read_files(directory).items()
    assert not output.submission_path.exists()
    assert not list(output.root.glob("oof/*/*"))
    assert competition.reproduce(output.root / read_ledger(output.ledger_path)[0].record)
    assert competition.train().csv == expected_content


@pytest.mark.usefixtures("kaggle_server")
def test_eviction_keeps_referenced_artifacts(competition, directory, output):
    def list_artifacts():
        return set(output.root.glob("oof/*/*"))

    competition.submit()
    submitted_paths = list_artifacts()
    competition.train(seed=3)
    unreferenced_paths = list_artifacts() - submitted_paths
    competition.train(seed=1)
    referenced_paths = list_artifacts() - unreferenced_paths
    for path in output.experiments_directory.glob("*.json"):
        path.unlink()
    evict_artifacts(output.root, find_referenced_keys(output), 1e9)
    assert unreferenced_paths < list_artifacts()

    limited = Competition(directory, store_gb=1e-9)
    limited.train(seed=2, trials=2)
    assert unreferenced_paths.isdisjoint(list_artifacts())
    assert referenced_paths < list_artifacts()
    expected_content = output.submission_path.read_bytes()
    assert limited.stack().csv == expected_content


def test_search_output_is_identical_after_eviction(tmp_path, monkeypatch):
    monkeypatch.setattr("foldstack.search.search.MAX_RETAINED_CELLS", 1)
    settings = {"models": ["linear"], "method": "greedy", "trials": 10}
    unlimited = Competition(write_competition(tmp_path / "unlimited", **settings))
    limited = Competition(write_competition(tmp_path / "limited", store_gb=1e-9, **settings))
    limited.train(trials=7)
    assert limited.train().csv == unlimited.train().csv
    limited_count = len(list(tmp_path.glob("limited/output/oof/*/*")))
    assert limited_count < len(list(tmp_path.glob("unlimited/output/oof/*/*")))


@pytest.mark.usefixtures("kaggle_server")
@pytest.mark.parametrize(
    "pattern", ["format.json", "run.json", "ledger.jsonl", "experiments/linear.json", "studies/*"]
)
def test_newer_format_is_rejected(competition, directory, output, pattern):
    competition.submit()
    (path,) = output.root.glob(pattern)
    newer_text = re.sub(r'("format": ?)\d+', rf"\g<1>{NEWER_FORMAT}", path.read_text())
    path.write_text(newer_text)
    with pytest.raises(FoldstackError, match=f"format {NEWER_FORMAT}, from a newer foldstack"):
        reopened = Competition(directory)
        reopened.submit()
        reopened.train()
    assert path.read_text() == newer_text


def test_newer_artifact_format_is_rejected(competition, monkeypatch):
    monkeypatch.setattr(artifacts, "FORMAT_VERSION", NEWER_FORMAT)
    with pytest.raises(FoldstackError, match=f"parquet has format {NEWER_FORMAT}"):
        competition.train(seed=1)
        competition.train(seed=1)


def test_moved_directory_keeps_results_without_unpickling(
    competition, directory, import_paths, kaggle_server, tmp_path, fit_tasks, monkeypatch
):
    (directory / "features.py").write_text("def features(rows): return rows.assign(c=rows.a)")
    competition.import_predictions("anna", *import_paths)
    expected_content = competition.train().csv
    competition.submit()
    assert not any(bytes(tmp_path) in content for content in read_files(tmp_path).values())
    moved = Competition(directory.rename(tmp_path / "moved"))
    fit_tasks.clear()
    for name in ("load", "loads", "Unpickler"):
        monkeypatch.setattr(pickle, name, lambda *_, **__: pytest.fail("A file was unpickled."))
    assert moved.train().csv == expected_content
    assert fit_tasks == []
    moved.import_predictions("anna", *import_paths)
    moved.submit()
    assert len(kaggle_server.submissions) == 1


def test_invalid_experiment_names_change_no_file(competition, import_paths, tmp_path):
    expected_files = read_files(tmp_path)
    path_names = "../parent", str(tmp_path / "absolute"), "a/b", "a\\b", "..", ".hidden"
    for name in (*path_names, "", "a\n", "a" * 81):
        with pytest.raises(FoldstackError, match="is invalid"):
            competition.import_predictions(name, *import_paths)
    with pytest.raises(FoldstackError, match="Unknown experiment"):
        competition.delete("../run")
    assert read_files(tmp_path) == expected_files


def test_artifact_key_outside_store_is_rejected(competition, directory, output):
    outside_path = directory / "outside-0.parquet"
    shutil.copy(next(output.root.glob("oof/*/*")), outside_path)
    experiment_path = output.experiments_directory / "linear.json"
    fields = json.loads(experiment_path.read_text())
    fields["entries"][0]["file"] = "oof/../../outside"
    experiment_path.write_text(json.dumps(fields))
    with pytest.raises(FoldstackError, match=r"outside. is not a"):
        competition.delete("linear")
    assert outside_path.exists()
