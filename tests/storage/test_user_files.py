"""Only files that foldstack wrote are deleted."""

import shutil
from pathlib import Path

import pytest
from support import make_competition, make_tables, run_cli, write_competition

from foldstack import Competition, FoldstackError

USER_FILE_NAMES = [
    "tmp/notes.txt",
    "oof/mine.parquet",
    "oof/linear/mine-0.parquet",
    "oof/linear/0123456789abcdef-0.parquet",
    "stopping/mine/curve-1.parquet",
    "runs/run-9-0.parquet",
    "studies/notes.log",
    "studies/linear-0123456789abcdef.log",
    "experiments/notes.txt",
    "report.html",
    "reproduced.csv",
    "workers.log",
    ".lock",
]


def write_user_files(directory):
    paths = [directory / name for name in USER_FILE_NAMES]
    for path in paths:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("user data")
    return paths


def test_training_eviction_and_delete_keep_user_files_in_working_directory():
    user_paths = write_user_files(Path())
    Path("experiments/sweep.json").write_text("[1]")
    competition = make_competition(*make_tables(), output=".", store_gb=1e-9, method="mean")
    competition.train()
    competition.delete("linear")
    competition.train(seed=1)
    assert Path("experiments/sweep.json").read_text() == "[1]"
    assert {path.read_text() for path in user_paths} == {"user data"}


def test_clean_deletes_only_files_written_by_foldstack(tmp_path):
    directory = write_competition(tmp_path / "competition", models=["linear"], method="mean")
    output_directory = directory / "output"
    user_paths = write_user_files(output_directory)
    Competition(directory).train()
    backup_directory = shutil.copytree(output_directory / "oof/linear", tmp_path / "backup")
    backup_paths = set(backup_directory.iterdir())
    (output_directory / "oof/linked").symlink_to(backup_directory)
    (output_directory / "submission.csv").write_text("edited by the user")

    assert run_cli("-C", directory, "clean").returncode == 0
    assert {path.read_text() for path in user_paths} == {"user data"}
    assert set(backup_directory.iterdir()) == backup_paths
    assert (output_directory / "submission.csv").read_text() == "edited by the user"
    for pattern in ("oof/linear/*", "runs/*", "studies/*", "experiments/*", "run.json"):
        assert set(output_directory.glob(pattern)) <= set(user_paths)


@pytest.mark.parametrize("name", ["run.json", "seed.json", "format.json", "run.next"])
def test_user_json_with_reserved_name_is_not_overwritten(name):
    Path(name).write_text('{"owner": "user"}')
    with pytest.raises(FoldstackError, match="not written by foldstack"):
        make_competition(*make_tables(), output=".").train()
    assert Path(name).read_text() == '{"owner": "user"}'
