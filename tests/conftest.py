"""Fixtures that isolate every test from the network, real credentials and worker processes."""

import os

import pytest
from kaggle_mock_server import MockKaggleServer

from foldstack.execution.executor import InlineExecutor
from foldstack.pipeline import catalog, rebuilding, training
from foldstack.pipeline.runtime import limit_threads


@pytest.fixture(autouse=True)
def isolated_environment(tmp_path_factory, monkeypatch):
    """Hide real credentials, and restrict the Kaggle client to the loopback interface."""
    for name in list(os.environ):
        if name.upper().startswith(("KAGGLE", "XDG_CONFIG")) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    for name in ("MAKEFLAGS", "ARGS"):  # `make test ARGS=...` would pass them to a nested make.
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(tmp_path_factory.mktemp("home")))
    monkeypatch.setenv("MPLCONFIGDIR", str(tmp_path_factory.getbasetemp() / "matplotlib"))
    monkeypatch.setenv("KAGGLE_API_ENVIRONMENT", "LOCALHOST")
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.chdir(tmp_path_factory.mktemp("cwd"))


@pytest.fixture(autouse=True)
def inline_executor(request, monkeypatch):
    """Run fit tasks in the test's process, unless the test requests `worker_processes`."""
    if "worker_processes" not in request.fixturenames:
        for module in (training, rebuilding):
            monkeypatch.setattr(module, "create_executor", lambda *_, **__: InlineExecutor())
    with limit_threads():
        yield


@pytest.fixture(autouse=True)
def hidden_neural_extra(request, monkeypatch):
    """Outside tests/neural, make the results independent of whether the extra is installed."""
    if request.path.parent.name != "neural":
        monkeypatch.setattr(catalog, "find_version", lambda name: "")


@pytest.fixture
def worker_processes():
    """Marks a test that needs the real executor."""


@pytest.fixture
def fit_tasks(monkeypatch):
    """The list of every task that the inline executor runs."""
    tasks = []
    submit_task = InlineExecutor.submit

    def record_task(executor, task):
        tasks.append(task)
        return submit_task(executor, task)

    monkeypatch.setattr(InlineExecutor, "submit", record_task)
    return tasks


@pytest.fixture
def kaggle_server(monkeypatch):
    """A loopback mock of Kaggle, which the real client reaches as its HTTP proxy."""
    with MockKaggleServer() as server:
        monkeypatch.setenv("http_proxy", server.address)
        monkeypatch.setenv("KAGGLE_USERNAME", "someone")
        monkeypatch.setenv("KAGGLE_KEY", server.secret)
        yield server
