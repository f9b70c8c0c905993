"""Training on a loopback Dask cluster whose workers cannot import the user's files."""

import socket

import distributed
import pytest
from support import write_competition

from foldstack import Competition, FoldstackError
from foldstack.execution import cluster
from foldstack.storage.hashing import get_library_versions

CRASHING_TASK_NUMBER = 7
USER_FILES = {
    "transforms.py": "def compute_cube(values):\n    return values ** 3\n",
    "features.py": """
from sklearn.preprocessing import FunctionTransformer
from transforms import compute_cube

def features(frame):
    return frame.assign(a_cubed=compute_cube(frame["a"]))

FOLD_FEATURES = FunctionTransformer(lambda frame: frame.assign(ab=frame["a"] * frame["b"]))
""",
    "models.py": """
import os
from contextlib import suppress
from sklearn.linear_model import LogisticRegression
from foldstack import Model
from transforms import compute_cube

class CubicClassifier(LogisticRegression):
    def fit(self, x, y):
        with suppress(FileNotFoundError):
            os.remove("crash_marker")  # It is in the workers' directory; only one can remove it.
            os.kill(os.getpid(), 9)
        return super().fit(compute_cube(x), y)

    def predict_proba(self, x):
        return super().predict_proba(compute_cube(x))

def sample_params(trial):
    return {"alpha": trial.suggest_float("alpha", 0.1, 10)}

MODELS = [Model("cubic", CubicClassifier(), sample_params)]
""",
}


def create_competition(directory):
    write_competition(directory, models=["cubic", "linear"], trials=5, method="greedy")
    for name, source in USER_FILES.items():
        (directory / name).write_text(source)
    return Competition(directory)


@pytest.fixture
def dask_workers(dask_client, start_dask_worker):
    processes = [
        start_dask_worker("--nthreads=1", f"--name={name}") for name in ("first", "second")
    ]
    dask_client.wait_for_workers(2, timeout=100)
    return processes


def test_cluster_matches_local_bytes_survives_crash_and_rejects_other_versions(
    dask_client, dask_workers, tmp_path, monkeypatch
):
    address = dask_client.scheduler.address
    expected = create_competition(tmp_path / "local").train(jobs=1).csv
    assert create_competition(tmp_path / "cluster").train(scheduler=address).csv == expected

    submit = cluster.ClusterExecutor.submit
    model_names = []

    def submit_and_schedule_crash(executor, task):
        model_names.append(task.model_name)
        if task.model_name == "cubic" and model_names.count("cubic") == CRASHING_TASK_NUMBER:
            (tmp_path / "workers/crash_marker").touch()
        return submit(executor, task)

    monkeypatch.setattr(cluster.ClusterExecutor, "submit", submit_and_schedule_crash)
    competition = create_competition(tmp_path / "crash")
    assert competition.train(scheduler=address).csv == expected
    assert {process.poll() for process in dask_workers} == {-9, None}

    dask_client.run(lambda: get_library_versions().update(lightgbm="0.1"))
    message = r"Worker (first|second) has lightgbm 0\.1, not \d"
    with pytest.raises(FoldstackError, match=message):
        competition.train(scheduler=address)
    # A worker that joins after the initial check is rejected by its first task.
    monkeypatch.setattr(cluster.ClusterExecutor, "_check_workers", lambda _: None)
    with pytest.raises(FoldstackError, match=message):
        competition.train(scheduler=address, seed=1)


def test_scheduler_without_workers_is_reported(dask_client, tmp_path, monkeypatch):
    def raise_timeout(*_, **__):
        raise distributed.exceptions.WorkerStartTimeoutError(0, 1, 6)

    monkeypatch.setattr(distributed.Client, "wait_for_workers", raise_timeout)
    with pytest.raises(FoldstackError, match="no workers"):
        create_competition(tmp_path).train(scheduler=dask_client.scheduler.address)


def test_unreachable_scheduler_is_reported(tmp_path, monkeypatch, worker_processes):
    monkeypatch.setattr(cluster, "CONNECT_TIMEOUT_SECONDS", 0.3)
    with socket.socket() as reserved_socket:  # Bound but not listening, so connections fail.
        reserved_socket.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{reserved_socket.getsockname()[1]}"
        with pytest.raises(FoldstackError, match=f"No Dask scheduler responds at {address}"):
            create_competition(tmp_path).train(scheduler=address)
