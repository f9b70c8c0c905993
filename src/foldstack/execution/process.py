"""A local worker process that cannot outlive its parent."""

import os
import pickle
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

from foldstack.execution.gpus import VISIBLE_DEVICES_VARIABLE

WORKER_MODULE = "foldstack.execution.worker"
NICENESS_INCREMENT = 10
THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
)
# `read` returns when the parent's end of the pipe closes, which even SIGKILL causes. A thread in
# the worker could not do this, because it does not run while native code holds the GIL.
WATCHDOG_COMMAND = ("/bin/sh", "-c", "read line; kill -s KILL 0")


class WorkerProcess:
    """A worker and a watchdog in their own process group, which a model's subprocesses inherit.

    The separate group also means that only the parent receives Ctrl-C.

    Args:
        log_path: The file to which the worker's output is appended.
        scratch_directory: For joblib's temporary files, which a killed worker cannot delete.
        gpu_id: The only GPU that the worker sees; None for a CPU worker.
    """

    def __init__(self, log_path: Path, scratch_directory: Path, gpu_id: str | None = None):
        self.gpu_id = gpu_id
        # Libraries that accept a thread count are given one; all others use a single thread.
        environment = os.environ | dict.fromkeys(THREAD_VARIABLES, "1")
        environment["PYTHONPATH"] = os.pathsep.join(path or "." for path in sys.path)
        environment.setdefault("JOBLIB_TEMP_FOLDER", str(scratch_directory))
        if gpu_id is not None:
            environment[VISIBLE_DEVICES_VARIABLE] = gpu_id
        with log_path.open("ab") as log_file:
            self._watchdog = subprocess.Popen(
                WATCHDOG_COMMAND,
                stdin=subprocess.PIPE,
                stdout=log_file,
                stderr=log_file,
                process_group=0,
            )
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", WORKER_MODULE],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log_file,
                env=environment,
                process_group=self._watchdog.pid,
            )
        self._context_message = b""
        self.is_killed = False

    def run_task(self, context_message: bytes, task_message: bytes) -> Any:
        """Send a task, and its context if the worker's context differs, and return the reply.

        Raises:
            EOFError, OSError, pickle.UnpicklingError: If the worker process ended.
        """
        assert self._process.stdin and self._process.stdout
        is_new_context = context_message is not self._context_message
        self._context_message = context_message
        request = (context_message if is_new_context else None, task_message)
        pickle.dump(request, self._process.stdin)
        self._process.stdin.flush()
        return pickle.load(self._process.stdout)

    def lower_priority(self) -> None:
        """Make the operating system prefer other processes when the cores are oversubscribed."""
        with suppress(ProcessLookupError):  # `run_task` reports the crash.
            niceness = os.getpriority(os.PRIO_PROCESS, 0) + NICENESS_INCREMENT
            os.setpriority(os.PRIO_PROCESS, self._process.pid, niceness)

    def kill(self) -> None:
        """Kill the worker and every process that it started."""
        if self.is_killed:  # After `close`, the group id may belong to another process.
            return
        with suppress(ProcessLookupError, PermissionError):  # macOS: EPERM for a zombie group.
            os.killpg(self._watchdog.pid, signal.SIGKILL)
        self.is_killed = True

    def close(self) -> int:
        """Kill the processes, close their pipes and return the worker's exit code."""
        self.kill()
        for process in (self._process, self._watchdog):
            with suppress(OSError), process:
                pass  # Leaving the block closes the pipes and reaps the process.
        return self._process.wait()
