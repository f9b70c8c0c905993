import io
import json
import re
import subprocess
import sys

import pytest
from support import make_tables, run_cli, write_competition

from foldstack import Competition
from foldstack.cli import main
from foldstack.console import progress
from foldstack.execution.executor import InlineExecutor
from foldstack.pipeline.results import TrainingProgress

STATUS_PATTERN = r"\d+ trials?, \d+ finished fits?, best roc_auc 0\.\d+ \(\w+\)(, about .* left)?"


@pytest.fixture
def run_command(monkeypatch, capsys):
    """Run the command line in this process; return its exit code, stdout and stderr."""

    def run_main(*arguments):
        monkeypatch.setattr(sys, "argv", ["foldstack", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit_info:
            main()
        return exit_info.value.code, *capsys.readouterr()

    return run_main


def test_commands_resolve_paths_from_the_working_directory(run_command, tmp_path, monkeypatch):
    write_competition(tmp_path / "entry")
    for command, expected_text in [
        ("scores", "no experiments yet"),
        ("columns", "colour"),
        ("train --models linear,knn", "submission.csv"),
        ("train --if-stale", "run-1 is current"),
        ("params knn", "'n_neighbors': 20"),
        ("save model.foldstack", "Saved run-1"),
        ("predict entry/input/test.csv --model model.foldstack -o new.csv", "Wrote 30 rows"),
        ("export shared", "2 experiments"),
        ("import copy --oof shared/knn_oof.csv --test shared/knn_test.csv", "Imported copy"),
        ("compare knn copy", "+0.00000"),
        ("delete knn", "Deleted knn"),
        ("stack --method mean --models linear,copy --name final", "method mean"),
        ("restore run-1", "run-1 is the submission again"),
        ("ledger", "Nothing has been submitted"),
        ("scores", "fit seconds"),
    ]:
        monkeypatch.chdir(tmp_path)
        exit_code, stdout, _ = run_command("-C", "entry", *command.split())
        assert exit_code == 0, command
        assert expected_text in stdout
    submission_path = tmp_path / "entry/output/submission.csv"
    assert (tmp_path / "new.csv").read_bytes() == submission_path.read_bytes()
    assert "Cleaned" in run_command("-C", "entry", "clean")[1]
    (remaining,) = json.loads(run_command("-C", "entry", "scores", "--json")[1])
    assert (remaining["name"], remaining["kind"]) == ("copy", "import")


@pytest.mark.parametrize("command", ["scores", "report", "stack", "compare a b"])
def test_failure_prints_one_message(run_command, tmp_path, command):
    message, stdout, _ = run_command("-C", tmp_path, *command.split())
    assert message.startswith("Error: There is no competition.toml")
    assert stdout == ""


@pytest.mark.parametrize("command", ["--help", "scores"])
def test_listing_commands_import_no_data_library(tmp_path, command):
    Competition(write_competition(tmp_path)).train()
    arguments = [sys.executable, "-X", "importtime", "-m", "foldstack", "-C", tmp_path, command]
    import_log = subprocess.run(arguments, capture_output=True, text=True, check=True).stderr
    assert "typer" in import_log
    assert not re.search(r"\| +(scipy|pandas|sklearn|optuna)$", import_log, re.MULTILINE)


def test_progress_on_a_pipe_has_no_control_characters(run_command, tmp_path, monkeypatch):
    monkeypatch.setattr(progress, "LOG_INTERVAL_SECONDS", 0)
    _, stdout, stderr = run_command("-C", write_competition(tmp_path), "train")
    assert re.search(f"^{STATUS_PATTERN}$", stderr, re.MULTILINE)
    assert not re.search(r"[\x1b\r]", stdout + stderr)
    assert not re.search(STATUS_PATTERN, stdout)


def test_progress_on_a_terminal_redraws_one_line(monkeypatch):
    class FakeTerminal(io.StringIO):
        def isatty(self):
            return True

    terminal = FakeTerminal()
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stderr", terminal)
    monkeypatch.setattr(progress, "REDRAW_INTERVAL_SECONDS", 0)
    with progress.show_progress() as on_progress:
        on_progress(lambda: TrainingProgress(1, 3, 9, "rmse", "[bold]", 0.5))
        on_progress(lambda: TrainingProgress(2, 6, 8, "rmse", None, None))
    expected_pattern = r"\(\[bold\]\), about 9 s left\r\x1b\[2K[^\n]*2 trials"
    assert re.search(expected_pattern, terminal.getvalue())


def test_progress_counts_fits_and_omits_an_unknown_estimate(run_command, tmp_path, monkeypatch):
    monkeypatch.setattr(progress, "LOG_INTERVAL_SECONDS", 0)
    (tmp_path / "models.py").write_text(
        "from sklearn.naive_bayes import GaussianNB\n"
        "from foldstack import Model\n"
        "MODELS = [Model('mine', GaussianNB())]\n"
    )
    _, _, stderr = run_command("-C", write_competition(tmp_path, models=["mine"]), "train")
    assert re.search(r"^0 trials, [12] finished fits?$", stderr, re.MULTILINE)
    assert "left" not in stderr


def test_extra_row_note_has_a_count_and_is_not_repeated(run_command, tmp_path):
    write_competition(tmp_path, models=["linear"], extra_file="original.csv")
    assert "`extra_file`" in run_command("-C", tmp_path, "train")[0]
    train, _, _ = make_tables()
    train[:7].drop(columns="id").to_csv(tmp_path / "input/original.csv", index=False)
    assert "Excluding 7 extra rows" in run_command("-C", tmp_path, "train")[2]
    assert run_command("-C", tmp_path, "stack")[2] == ""


@pytest.mark.parametrize("command", ["predict", "compare", "reproduce", "delete", "import"])
def test_usage_has_no_placeholder(run_command, command):
    assert "{" not in run_command(command, "--help")[1]


def test_interrupt_keeps_finished_trials(run_command, tmp_path, monkeypatch, fit_tasks):
    submit_task = InlineExecutor.submit

    def submit_or_interrupt(executor, task):
        if len(fit_tasks) == 8:
            raise KeyboardInterrupt
        return submit_task(executor, task)

    directory = write_competition(tmp_path, models=["linear"], trials=6)
    with monkeypatch.context() as patch:
        patch.setattr(InlineExecutor, "submit", submit_or_interrupt)
        exit_code, _, stderr = run_command("-C", directory, "train")
    assert exit_code == 130
    assert "same command to resume, or `foldstack stack`" in stderr
    assert run_command("stack")[0] == 0


def test_library_output_does_not_reach_the_console(tmp_path):
    directory = write_competition(tmp_path, models=["lightgbm", "verbose"], folds=2)
    (directory / "models.py").write_text(
        "from lightgbm import LGBMClassifier\n"
        "from foldstack import Model\n"
        "MODELS = [Model('verbose', LGBMClassifier(n_estimators=5, verbose=1))]\n"
    )
    process = run_cli("-C", directory, "train", "--jobs", "1")
    assert process.returncode == 0
    expected_pattern = r"Training on .*|\d+ trials?, \d+ finished fit.*"
    assert all(re.fullmatch(expected_pattern, line) for line in process.stderr.splitlines())
    assert process.stdout.split()[:2] == ["CV", "roc_auc"]
    assert not re.search(r"\[LightGBM\]|Warning", process.stdout)
