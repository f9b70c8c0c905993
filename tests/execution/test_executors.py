"""The contract that the local executor and the Dask executor share."""

import os
import sys
import time
from contextlib import closing
from types import SimpleNamespace

import distributed
import pytest

from foldstack import FoldstackError
from foldstack.execution.cluster import ClusterExecutor
from foldstack.execution.executor import WorkerCrashError
from foldstack.execution.local import LocalExecutor
from foldstack.execution.task import FitTask, TaskError

TIMEOUT_SECONDS = 120


class ScriptedModels:
    """A mock of `WorkerContext.models` whose lookup performs the action that the key names."""

    def __init__(self, label, marker_path):
        self.label = label
        self.marker_path = marker_path

    def __getitem__(self, action):
        if action == "crash":
            if os.fork() == 0:  # The child outlives the worker, unless its group is killed.
                time.sleep(2 * TIMEOUT_SECONDS)
            os._exit(9)
        if action == "hang":
            self.marker_path.touch()
            for _ in range(200 * TIMEOUT_SECONDS):
                time.sleep(0.01)
        raise ValueError(f"context {self.label}")


def broadcast_context(executor, label, marker_path=None):
    context = SimpleNamespace(
        models=ScriptedModels(label, marker_path),
        get_device=lambda _: "cpu",
        get_required_packages=set,
    )
    executor.broadcast(context, [sys.modules[__name__]])


def submit_action(executor, action):
    return executor.submit(FitTask(action, {}, 0, ""))


def assert_context_label(executor, label):
    with pytest.raises(TaskError, match=f"context {label}"):
        submit_action(executor, "raise").result(TIMEOUT_SECONDS)


@pytest.fixture
def local_executor(tmp_path):
    with closing(LocalExecutor(1, tmp_path / "workers.log", tmp_path)) as executor:
        yield executor


@pytest.fixture
def cluster_executor(tmp_path):
    cluster = distributed.LocalCluster(
        n_workers=1,
        threads_per_worker=1,
        processes=False,
        protocol="tcp",
        host="127.0.0.1",
        scheduler_port=0,
        dashboard_address="127.0.0.1:0",
    )
    with cluster, closing(ClusterExecutor(cluster.scheduler_address, tmp_path)) as executor:
        yield executor


@pytest.mark.parametrize("fixture_name", ["local_executor", "cluster_executor"])
def test_cancel_frees_slot_and_broadcast_replaces_context(request, tmp_path, fixture_name):
    executor = request.getfixturevalue(fixture_name)
    marker_path = tmp_path / "started"
    broadcast_context(executor, "first", marker_path)
    future = submit_action(executor, "hang")
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not marker_path.exists():
        assert time.monotonic() < deadline and not future.done()
        time.sleep(0.02)
    executor.cancel(future)
    assert future.cancelled()
    assert_context_label(executor, "first")
    broadcast_context(executor, "second")
    assert_context_label(executor, "second")


def test_crash_fails_only_its_task(local_executor):
    broadcast_context(local_executor, "first")
    future = submit_action(local_executor, "crash")
    assert_context_label(local_executor, "first")
    with pytest.raises(WorkerCrashError, match="exit code 9"):
        future.result(TIMEOUT_SECONDS)


def test_local_executor_rejects_windows(tmp_path, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(FoldstackError, match="WSL"):
        patch.setattr(sys, "platform", "win32")
        LocalExecutor(1, tmp_path / "workers.log", tmp_path)
