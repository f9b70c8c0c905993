"""The interface through which the scheduler runs tasks, and its in-process implementation."""

from collections.abc import Sequence
from concurrent.futures import Future
from types import ModuleType
from typing import Protocol

from foldstack.config import Device
from foldstack.execution.gpus import find_gpu_ids
from foldstack.execution.task import FitResult, FitTask, TaskError, WorkerContext, run_task


class WorkerCrashError(Exception):
    """The worker process ended while it ran a task."""


class Executor(Protocol):
    """Runs fit tasks.

    Attributes:
        slot_counts: The number of tasks that can run at once on each available device.
    """

    slot_counts: dict[Device, int]

    def broadcast(self, context: WorkerContext, user_modules: Sequence[ModuleType]) -> None:
        """Set the context of the tasks that are submitted from now on.

        Args:
            context: The state that the tasks share.
            user_modules: The modules that workers cannot import, which are sent by value.
        """

    def submit(self, task: FitTask) -> Future[FitResult]:
        """Start `task`. Its future can raise `TaskError` or `WorkerCrashError`."""

    def cancel(self, future: Future[FitResult]) -> None:
        """Stop the task, even while it runs, and cancel `future`. No-op if it has finished."""

    def close(self) -> None:
        """Stop all tasks and release the workers. It may be called more than once."""


class InlineExecutor:
    """Runs each task in this process, before `submit` returns."""

    def __init__(self) -> None:
        self.slot_counts: dict[Device, int] = {"cpu": 1, "cuda": 1}

    def broadcast(self, context: WorkerContext, user_modules: Sequence[ModuleType]) -> None:
        """Set the context of later tasks, or raise `FoldstackError` if it needs an absent GPU."""
        if context.device == "cuda":
            find_gpu_ids()
        self._context = context

    def submit(self, task: FitTask) -> Future[FitResult]:
        """Run `task` and return its finished future."""
        future: Future[FitResult] = Future()
        try:
            future.set_result(run_task(self._context, task))
        except TaskError as error:
            future.set_exception(error)
        return future

    def cancel(self, future: Future[FitResult]) -> None:
        """Do nothing, since every task has finished."""

    def close(self) -> None:
        """Do nothing, since there are no workers."""


def count_cpu_cores() -> int:
    """Return the number of cores that this process may use, within a container's quota."""
    from joblib import cpu_count

    return cpu_count()
