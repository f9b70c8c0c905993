"""The code that runs on a Dask worker."""

import ctypes
import pickle
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import distributed

from foldstack.exceptions import FoldstackError, describe_exception
from foldstack.execution.task import FitResult, run_task
from foldstack.storage.hashing import get_library_versions
from foldstack.storage.libraries import find_version


class TaskCancelledError(BaseException):
    """Raised in a cancelled task's thread. A model's `except Exception` does not catch it."""


class ContextPlugin(distributed.WorkerPlugin):
    """Keeps the context on every worker, including those that join or restart later.

    Args:
        serialized_context: The pickled `WorkerContext`.
        package_names: The optional packages that its models need.
    """

    def __init__(self, serialized_context: bytes, package_names: Iterable[str]):
        self._serialized_context = serialized_context
        package_versions = {name: find_version(name) for name in package_names}
        self._expected_versions = get_environment_versions() | package_versions

    def setup(self, worker: Any) -> None:
        """Load the context, or record in `error_message` why this worker cannot."""
        self._lock = threading.Lock()
        self._thread_ids: dict[object, int] = {}
        self.error_message = describe_version_mismatch(worker, self._expected_versions)
        try:
            if not self.error_message:
                self.context = pickle.loads(self._serialized_context)
        except Exception as error:
            cause = describe_exception(error)
            self.error_message = f"Worker {worker.name} cannot load your code. {cause}"
        self._serialized_context = b""

    def transition(self, key: Any, start: str, finish: str, **_: Any) -> None:
        """Interrupt a cancelled task, which Dask would let run to completion."""
        if finish in ("cancelled", "released"):
            self._interrupt_tasks([key])

    def teardown(self, worker: Any) -> None:
        """Interrupt the tasks that are still running."""
        self._interrupt_tasks(list(self._thread_ids))

    @contextmanager
    def track_thread(self, key: object) -> Iterator[None]:
        """Make the calling thread interruptible while it runs the task `key`."""
        try:
            with self._lock:
                self._thread_ids[key] = threading.get_ident()
            yield
        finally:
            with self._lock:
                self._thread_ids.pop(key, None)
                _set_thread_exception(threading.get_ident(), None)

    def _interrupt_tasks(self, keys: list[object]) -> None:
        with self._lock:
            for key in self._thread_ids.keys() & keys:
                _set_thread_exception(self._thread_ids.pop(key), TaskCancelledError)


def get_environment_versions() -> dict[str, str]:
    """Return the versions that the client and every worker must share."""
    python_version = f"{sys.version_info.major}.{sys.version_info.minor}"
    return get_library_versions() | {"python": python_version}


def describe_version_mismatch(dask_worker: Any, expected_versions: dict[str, str]) -> str:
    """Return an error message if this worker's versions differ, and otherwise "".

    Dask passes the worker to a parameter with the name `dask_worker`.
    """
    versions = {name: find_version(name) or "missing" for name in expected_versions}
    versions |= get_environment_versions()
    mismatches = "; ".join(
        f"{name} {versions.get(name)}, not {expected}"
        for name, expected in expected_versions.items()
        if versions.get(name) != expected
    )
    if not mismatches:
        return ""
    return f"Worker {dask_worker.name} has {mismatches}. Install the same versions there."


def run_remote_task(plugin_name: str, serialized_task: bytes) -> FitResult:
    """Run a pickled `FitTask` in the context that the plugin `plugin_name` contains."""
    import sklearn.linear_model  # noqa: F401  A thread pool can be limited only once it is loaded.
    from threadpoolctl import threadpool_limits

    worker: Any = distributed.get_worker()
    plugin = worker.plugins[plugin_name]
    if plugin.error_message:
        raise FoldstackError(plugin.error_message)
    threadpool_limits(1)
    with plugin.track_thread(worker.get_current_task()):
        return run_task(plugin.context, pickle.loads(serialized_task))


def _set_thread_exception(thread_id: int, exception_type: type[BaseException] | None) -> None:
    """Raise `exception_type` when the thread next runs Python code; None cancels the request."""
    exception = ctypes.py_object(exception_type) if exception_type else None
    ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread_id), exception)
