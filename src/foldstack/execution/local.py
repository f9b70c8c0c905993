"""The executor that runs tasks in worker processes on this machine.

loky is unsuitable: one crash fails all of its pending futures without identifying the task, it
cannot cancel a running task, and its workers share the parent's process group.
"""

import os
import pickle
import sys
import tempfile
import threading
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from types import ModuleType

from foldstack.config import Device
from foldstack.exceptions import FoldstackError
from foldstack.execution.executor import WorkerCrashError
from foldstack.execution.process import WorkerProcess
from foldstack.execution.serialization import serialize
from foldstack.execution.task import FitResult, FitTask, WorkerContext
from foldstack.storage.files import write_atomic
from foldstack.storage.output import WORKER_LOG_HEADER

BUFFER_ALIGNMENT = 64


class LocalExecutor:
    """One long-lived process for each slot, started when it is first needed.

    A crash or a cancellation ends only one worker, so the others keep their encoded splits.

    Args:
        slot_count: The number of CPU workers.
        log_path: The file that receives the workers' output. It is replaced.
        scratch_directory: An existing directory for the files that the workers memory-map.
        gpu_ids: The GPUs to use. Each gets its own workers.
        gpu_jobs: The number of workers on each GPU.

    Raises:
        FoldstackError: On Windows.
    """

    def __init__(
        self,
        slot_count: int,
        log_path: Path,
        scratch_directory: Path,
        gpu_ids: Sequence[str] = (),
        gpu_jobs: int = 1,
    ):
        if sys.platform == "win32":
            raise FoldstackError(
                "Training needs Linux or macOS, because it uses POSIX process groups. "
                "On Windows, run foldstack inside WSL."
            )
        write_atomic(log_path, WORKER_LOG_HEADER, durable=False)
        self.slot_counts: dict[Device, int] = {"cpu": slot_count}
        if gpu_ids:
            self.slot_counts["cuda"] = len(gpu_ids) * gpu_jobs
        self._gpu_ids = gpu_ids
        self._log_path = log_path
        self._scratch_directory = scratch_directory
        self._thread_pools = {
            device: ThreadPoolExecutor(count) for device, count in self.slot_counts.items()
        }
        self._lock = threading.Lock()
        self._idle_workers: list[WorkerProcess] = []
        self._busy_workers: dict[Future[FitResult], WorkerProcess] = {}
        self._is_closed = False
        self._context_message = b""

    def start_workers(self) -> None:
        """Start the CPU workers now, so that they import libraries while the data is read."""
        with self._lock:
            workers = [*self._idle_workers, *self._busy_workers.values()]
            started_count = sum(worker.gpu_id is None for worker in workers)
            for _ in range(started_count, self.slot_counts["cpu"]):
                self._idle_workers.append(self._start_worker(None))

    def broadcast(self, context: WorkerContext, user_modules: Sequence[ModuleType]) -> None:
        """Set the context of later tasks. It is serialized only if a task is submitted."""
        self._context = context
        self._user_modules = user_modules
        self._context_message = b""

    def submit(self, task: FitTask) -> Future[FitResult]:
        """Queue `task` for the next idle worker on its device."""
        if not self._context_message:
            self.start_workers()
            self._context_message = self._write_context()
        future: Future[FitResult] = Future()
        task_message = serialize(task, self._user_modules)
        device = self._context.get_device(task)
        self._thread_pools[device].submit(
            self._resolve_future, future, device, self._context_message, task_message
        )
        return future

    def cancel(self, future: Future[FitResult]) -> None:
        """Cancel `future` unless it has finished, and kill the worker that runs its task."""
        with self._lock:
            if future.cancel() and future in self._busy_workers:
                self._busy_workers[future].kill()

    def close(self) -> None:
        """Kill all workers and the processes that they started."""
        with self._lock:
            self._is_closed = True
            for worker in [*self._idle_workers, *self._busy_workers.values()]:
                worker.kill()
        for thread_pool in self._thread_pools.values():
            thread_pool.shutdown()
        while self._idle_workers:
            self._idle_workers.pop().close()

    def _start_worker(self, gpu_id: str | None) -> WorkerProcess:
        worker = WorkerProcess(self._log_path, self._scratch_directory, gpu_id)
        if self._gpu_ids and gpu_id is None:
            worker.lower_priority()  # A GPU is idle while its worker waits for a core.
        return worker

    def _acquire_worker(self, device: Device) -> WorkerProcess:
        """Return an idle or new worker; for "cuda", on the GPU with the fewest running tasks."""
        gpu_id = None
        if device == "cuda":
            busy_gpu_ids = [worker.gpu_id for worker in self._busy_workers.values()]
            gpu_id = min(self._gpu_ids, key=busy_gpu_ids.count)
        for worker in reversed(self._idle_workers):
            if worker.gpu_id == gpu_id:
                self._idle_workers.remove(worker)
                return worker
        return self._start_worker(gpu_id)

    def _write_context(self) -> bytes:
        """Write the context's arrays to one file; return the message from which workers load it."""
        buffers: list[pickle.PickleBuffer] = []
        header = serialize(self._context, self._user_modules, buffers.append)
        # A new file each time, because workers may still map an earlier file.
        descriptor, file_name = tempfile.mkstemp(prefix="context-", dir=self._scratch_directory)
        byte_ranges = []
        with os.fdopen(descriptor, "wb") as file:
            file.write(b"\0")  # An empty file cannot be memory-mapped.
            for buffer in buffers:
                start = file.seek(-file.tell() % BUFFER_ALIGNMENT, os.SEEK_CUR)
                byte_ranges.append((start, start + file.write(buffer.raw())))
        return pickle.dumps((Path(file_name), header, byte_ranges))

    def _resolve_future(
        self, future: Future[FitResult], device: Device, context_message: bytes, task_message: bytes
    ) -> None:
        try:
            reply = self._run_on_worker(future, device, context_message, task_message)
        except Exception as error:
            reply = error
        # The future has stayed pending until now, because a running future cannot be cancelled.
        if not future.set_running_or_notify_cancel():
            return
        if isinstance(reply, Exception):
            future.set_exception(reply)
        else:
            future.set_result(reply)

    def _run_on_worker(
        self, future: Future[FitResult], device: Device, context_message: bytes, task_message: bytes
    ) -> FitResult | Exception:
        with self._lock:
            if self._is_closed or future.cancelled():
                raise WorkerCrashError("the task was cancelled")
            worker = self._acquire_worker(device)
            self._busy_workers[future] = worker
        try:
            return worker.run_task(context_message, task_message)
        except (EOFError, OSError, pickle.UnpicklingError):
            exit_code = worker.close()
            raise WorkerCrashError(f"exit code {exit_code}; see {self._log_path}") from None
        finally:
            with self._lock:
                del self._busy_workers[future]
                if worker.is_killed:
                    worker.close()
                else:
                    self._idle_workers.append(worker)
