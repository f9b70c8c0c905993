"""The Makefile, the .gitignore and the example code of a new directory."""

import base64
import json
import os
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest
from kaggle_mock_server import create_table_archive
from support import make_tables, replace_in_file, write_competition, write_tables
from typer.testing import CliRunner

from foldstack import Competition, FoldstackError
from foldstack.cli import app
from foldstack.config import validate_settings
from foldstack.pipeline.user_code import load_user_code
from foldstack.scaffold.create import create_competition

DIRECTORY = Path("mine")


def create_directory(target_type="binary"):
    source_directory = write_tables(Path("data"), *make_tables(target_type))
    metric = "rmse" if target_type == "regression" else "log_loss"
    create_competition(DIRECTORY, source_directory, None, {"metric": metric})


def run_command(*command, directory=DIRECTORY):
    environment = os.environ | {"MAKEFLAGS": "", "MAKELEVEL": "0"}
    return subprocess.check_output(command, cwd=directory, env=environment, text=True)


@pytest.mark.parametrize("target_type", ["binary", "multiclass", "regression"])
def test_examples_train_when_enabled(target_type):
    create_directory(target_type)
    features_path = DIRECTORY / "features.py"
    code, _, example = features_path.read_text().partition(":\n#\n")
    example = re.sub(r"(?m)^# ?", "", example).replace("a_column", "colour")
    settings = "RATIOS = [('a', 'b')]\nFEATURE_GROUPS = {'missing': add_missing_count}"
    features_path.write_text(f"{code}\n{example}\n{settings}")
    replace_in_file(DIRECTORY / "models.py", "MODELS = []", "MODELS = [mine, ridge]")
    competition = Competition(DIRECTORY, folds=2, models=["mine", "ridge"], trials=2)
    assert "failed" not in competition.train().summary
    assert {"mine", "ridge"} <= set(competition.scores()["name"])


def test_examples_are_disabled_by_default():
    create_directory()
    code = load_user_code([DIRECTORY.resolve()])
    frame = make_tables()[1]
    assert not code.models
    assert not code.feature_groups
    assert code.features(frame.copy()).equals(frame)


def test_commented_settings_are_valid():
    create_directory()
    text = re.sub(r"(?m)^# (?=\w+ = )", "", (DIRECTORY / "competition.toml").read_text())
    assert validate_settings(tomllib.loads(text)).split == "group"


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["submit"], ["download", "train --if-stale", "submit"]),
        (["submit", "ARGS=--time 9"], ["download", "train --time 9", "submit"]),
        (["train"], ["download", "train"]),
    ],
)
def test_make_submit_trains_only_if_stale_or_given_arguments(arguments, expected):
    create_directory()
    assert run_command("make", *arguments, "FOLDSTACK=echo").splitlines() == expected


def test_make_submit_uploads_without_printing_the_key(kaggle_server, monkeypatch, capsys):
    kaggle_server.archive = create_table_archive(*make_tables())
    monkeypatch.setenv("VERBOSE_OUTPUT", "1")
    monkeypatch.setenv("PATH", str(Path(shutil.which("make")).parent))
    directory = Path("it's mine")
    create_competition(directory, None, "demo", {})
    command = ["make", "submit", "VERBOSE=1", "ARGS=--trials 1 --models linear --jobs 1"]
    environment = os.environ | {"MAKEFLAGS": ""}
    process = subprocess.run(command, cwd=directory, env=environment, capture_output=True)
    assert process.returncode == 0, process.stderr
    assert b"Public score: 0.625" in process.stdout
    assert kaggle_server.uploaded_content == (directory / "output/submission.csv").read_bytes()
    contents = [process.stdout, process.stderr, "".join(capsys.readouterr()).encode()]
    contents += [path.read_bytes() for path in directory.rglob("*") if path.is_file()]
    secret = kaggle_server.secret.encode()
    assert secret not in b"".join(contents)
    assert base64.b64encode(b"someone:" + secret) not in b"".join(contents)


def test_git_clone_has_the_imports_and_the_named_runs(capsys):
    create_directory()
    competition = Competition(DIRECTORY)
    competition.train(models=["linear"], trials=1, seed=1)
    simple = competition.stack("mean", name="simple")
    (DIRECTORY / "model.foldstack").touch()
    for name, table in zip(("oof", "test"), make_tables(), strict=False):
        logits = 4 * table["a"] - 2 * table["b"]
        table[["id"]].assign(p=1 / (1 + np.exp(-logits))).to_csv(f"{name}.csv", index=False)
    competition.import_predictions("anna", "oof.csv", "test.csv")
    result = competition.stack("mean")
    assert "anna" in [member["experiment"] for member in result.record["members"]]

    run_command("git", "init", "--quiet")
    run_command("git", "add", ".")
    run_command("git", "-c", "user.name=a", "-c", "user.email=a@example.com", "commit", "-m", "a")
    run_command("git", "clone", "--quiet", ".", "../clone")
    assert not any(Path("clone", name).exists() for name in ("input", "local.mk", "output/oof"))
    assert sys.executable not in Path("clone/Makefile").read_text()
    assert run_command("make", "-n", "report", directory="clone") == "foldstack report\n"
    shutil.copytree("data", "clone/input")
    assert Competition("clone").reproduce()
    assert Path("clone/output/submission.csv").read_bytes() == result.csv
    stdout = capsys.readouterr().out
    assert f"the run {result.record['name']} from run.json" in stdout
    assert "submission.csv" in stdout
    assert not Path("clone/model.foldstack").exists()
    assert [path.name for path in Path("clone/output/runs").iterdir()] == ["simple.json"]

    clone = Competition("clone")
    assert list(clone.scores()["name"]) == ["anna"]
    with pytest.raises(FoldstackError, match="`foldstack reproduce simple`"):
        clone.restore("simple")
    with pytest.raises(FoldstackError, match="Did you mean 'simple'"):
        clone.reproduce("simpel")
    assert clone.reproduce("simple")
    assert "submission.csv" not in capsys.readouterr().out
    clone.restore("simple")
    assert Path("clone/output/submission.csv").read_bytes() == simple.csv
    assert "is valid" in clone.submit(dry_run=True)
    record = clone.stack("mean", name="simple").record
    assert (record["name"], record["members"][0]["experiment"]) == ("simple-2", "anna")
    assert run_command("git", "status", "--short", "output/imports", directory="clone") == ""
    clone.delete("anna")
    assert "anna" not in set(clone.scores()["name"])


def test_if_stale_keeps_a_current_run_and_replaces_a_stale_one(tmp_path):
    write_competition(tmp_path, models=["linear"])

    def run_train(*flags):
        arguments = ["-C", str(tmp_path), "train", *flags]
        output = CliRunner().invoke(app, arguments, catch_exceptions=False).stdout
        return output, json.loads((tmp_path / "output/run.json").read_text())

    assert "submission.csv" in run_train("--if-stale")[0]
    _, seeded_record = run_train("--seed", "5")
    output, record = run_train("--if-stale")
    assert record == seeded_record
    assert f"{record['name']} is current" in output
    (tmp_path / "features.py").write_text("def features(frame): return frame.drop(columns='b')")
    assert run_train("--if-stale")[1]["submission_sha256"] != record["submission_sha256"]


def test_python_api_runs_user_code_in_the_competition_directory(tmp_path):
    write_competition(tmp_path, models=["linear"])
    (tmp_path / "factor.txt").write_text("2")
    (tmp_path / "features.py").write_text(
        "from pathlib import Path\n"
        "def features(rows): return rows.assign(c=rows.a * int(Path('factor.txt').read_text()))"
    )
    working_directory = Path.cwd()
    competition = Competition(tmp_path)
    competition.train()
    competition.export("shared")
    assert Path.cwd() == working_directory
    assert Path("shared/linear_oof.csv").exists()
