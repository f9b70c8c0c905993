"""Training that is killed or interrupted, or whose models raise or crash."""

import os
import runpy
import signal
import subprocess
import time

import psutil
import pytest
from support import FOLDSTACK_COMMAND, ROOT, write_competition

from foldstack import Competition, FoldstackError
from foldstack.execution import scheduler
from foldstack.execution.executor import InlineExecutor

kill_test = runpy.run_path(str(ROOT / "scripts/kill_test.py"))

FAULTY_MODELS = """
import os, time
from sklearn.linear_model import LogisticRegression
from foldstack import Model

class FaultyEstimator:
    def __init__(self, inject_fault=None):
        self.inject_fault = inject_fault

    def set_params(self, inject_fault):
        self.inject_fault = inject_fault

    def fit(self, x, y):
        if self.inject_fault:
            self.inject_fault()
        self.predict_proba = LogisticRegression().fit(x, y).predict_proba

def raise_error():
    raise ValueError("injected fault")

def exit_process():
    os._exit(9)

def exit_process_once():
    if os.path.exists(os.environ["CRASH_MARKER_PATH"]):
        os.remove(os.environ["CRASH_MARKER_PATH"])
        exit_process()

def block_third_fit():
    if "FIT_COUNT" in os.environ:
        os.environ["FIT_COUNT"] = str(int(os.environ["FIT_COUNT"]) + 1)
        if os.environ["FIT_COUNT"] == "3":
            time.sleep(100)

MODELS = [
    Model("raises", FaultyEstimator(raise_error)),
    Model("raises_later", FaultyEstimator(), lambda trial: {"inject_fault": raise_error}),
    Model("crashes_later", FaultyEstimator(), lambda trial: {"inject_fault": exit_process}),
    Model("crashes_once", FaultyEstimator(exit_process_once)),
    Model("blocks", FaultyEstimator(block_third_fit)),
]
"""


def create_faulty_competition(directory, *model_names, **settings):
    write_competition(directory, models=list(model_names), method="mean", **settings)
    (directory / "models.py").write_text(FAULTY_MODELS)
    return Competition(directory)


def test_killed_run_resumes_to_identical_output(tmp_path, capsys):
    write_competition(tmp_path, models=["linear"], trials=5, method="mean")
    kill_test["run_kill_test"](
        tmp_path, kill_count=1, seed=1, train=lambda directory: Competition(directory).train()
    )
    assert "identical" in capsys.readouterr().out


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGKILL])
def test_signal_during_fit_ends_workers_and_keeps_finished_fits(tmp_path, fit_tasks, signal_number):
    competition = create_faulty_competition(tmp_path, "blocks")
    with psutil.Popen(
        [*FOLDSTACK_COMMAND, "-C", tmp_path, "train", "--jobs", "1"],
        env=os.environ | {"FIT_COUNT": "0"},
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # as in a terminal
    ) as parent:
        try:
            while len(kill_test["read_artifact_times"](tmp_path)) < 2:
                assert parent.poll() is None, parent.stderr.read()
                time.sleep(0.05)
            workers = parent.children(recursive=True)
            parent.send_signal(signal_number)
            _, stderr = parent.communicate(timeout=30)
        finally:
            if parent.poll() is None:
                parent.kill()
    assert workers
    assert kill_test["wait_for_exit"](workers)
    if signal_number == signal.SIGINT:
        assert parent.returncode == 130
        assert "kept" in stderr
        assert "Traceback" not in stderr
    competition.train()
    assert [task.split_index for task in fit_tasks] == [2]


@pytest.mark.usefixtures("worker_processes")
def test_worker_crash_is_retried_and_repeated_crash_fails_one_trial(tmp_path, monkeypatch):
    monkeypatch.setattr(scheduler, "MAX_ATTEMPTS", 2)
    marker_path = tmp_path / "crash_marker"
    marker_path.touch()
    monkeypatch.setenv("CRASH_MARKER_PATH", str(marker_path))
    model_names = "crashes_once", "crashes_later"
    competition = create_faulty_competition(tmp_path / "crashing", *model_names, folds=2, trials=2)
    result = competition.train(jobs=1)
    assert not marker_path.exists()
    assert "crashes_once failed" not in result.summary
    assert "crashes_later failed in trial 1: The worker crashed on every attempt" in result.summary

    reference = create_faulty_competition(tmp_path / "reference", *model_names, folds=2)
    assert result.csv == reference.train(jobs=1).csv


def test_exception_fails_one_trial(tmp_path):
    competition = create_faulty_competition(tmp_path, "raises_later", trials=2)
    result = competition.train()
    assert "raises_later failed in trial 1" in result.summary
    assert "models.py, line 19: ValueError: injected fault" in result.summary
    assert result.csv == competition.train(trials=1).csv


def test_command_fails_when_every_model_fails(tmp_path):
    with pytest.raises(FoldstackError, match=r"(?s)raises.*injected fault"):
        create_faulty_competition(tmp_path, "raises").train()
    assert not (tmp_path / "output/submission.csv").exists()


def test_finished_trials_can_be_stacked_after_interrupt(tmp_path, fit_tasks, monkeypatch):
    competition = create_faulty_competition(tmp_path, "linear", trials=8)
    submit_task = InlineExecutor.submit

    def submit_or_interrupt(executor, task):
        if len(fit_tasks) == 13:  # in the second batch of trials
            raise KeyboardInterrupt
        return submit_task(executor, task)

    monkeypatch.setattr(InlineExecutor, "submit", submit_or_interrupt)
    with pytest.raises(KeyboardInterrupt):
        competition.train(seed=1)
    assert competition.stack().cv_score > 0.9
