"""Run trials concurrently on an executor, and store each task's result as it finishes."""

import heapq
import math
import time
from collections import defaultdict
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path

from foldstack.config import Device
from foldstack.execution.executor import Executor, WorkerCrashError
from foldstack.execution.task import FitResult, FitTask, TaskError, TaskTimeoutError
from foldstack.storage.artifacts import ArtifactStore, get_artifact_path
from foldstack.storage.files import write_atomic

# A trial is a coroutine: it yields tasks, and receives their results or their `TaskError`.
TrialCoroutine = Generator[list[FitTask], list[FitResult]]
MAX_ATTEMPTS = 3
POLL_SECONDS = 0.25


class SchedulingPolicy:
    """Supplies trials to a `Scheduler`. This base class runs a fixed list with no time limit."""

    def __init__(self, trials: Iterable[TrialCoroutine] = ()):
        self._trials = iter(trials)

    def start_next_trial(self, device: Device) -> TrialCoroutine | None:
        """Return a trial for `device`, whose queue is empty, or None if no trial is ready."""
        return next(self._trials, None)

    def get_deadline(self) -> float:
        """Return the monotonic time at which unfinished tasks are abandoned."""
        return math.inf

    def get_timeout(self, task: FitTask) -> float:
        """Return the seconds after which `task`, if it starts now, is cancelled."""
        return math.inf


@dataclass
class _ActiveTrial:
    coroutine: TrialCoroutine
    start_order: int
    results: list[FitResult | None] = field(default_factory=list)
    has_failed: bool = False


@dataclass(order=True)
class _QueuedTask:
    # Older trials have priority, so that few are unfinished at a deadline.
    start_order: int
    result_index: int
    trial: _ActiveTrial = field(compare=False)
    task: FitTask = field(compare=False)
    device: Device = field(compare=False)
    attempt_count: int = 0
    start_time: float = 0.0
    timeout: float = math.inf


class Scheduler:
    """Schedules the tasks whose results are not in the store. Each device has its own queue.

    Args:
        executor: Runs the tasks.
        store: Caches their results.
        get_device: Maps a model's name to the device that its tasks run on.
        pipeline_directory: Receives the fitted pipelines of the tasks that return one.

    Attributes:
        fit_count: The number of tasks that have finished.
    """

    def __init__(
        self,
        executor: Executor,
        store: ArtifactStore,
        get_device: Callable[[str], Device],
        pipeline_directory: Path | None = None,
    ):
        self.fit_count = 0
        self._executor = executor
        self._store = store
        self._pipeline_directory = pipeline_directory
        self._get_device = get_device
        self._queues: dict[Device, list[_QueuedTask]] = defaultdict(list)
        self._running: dict[Future[FitResult], _QueuedTask] = {}
        self._start_orders = count()

    def run(self, policy: SchedulingPolicy, on_poll: Callable[[], None] | None = None) -> None:
        """Start trials while a slot is free, until `policy` has no more or its deadline passes."""
        while time.monotonic() < policy.get_deadline():
            self._cancel_timed_out_tasks()
            self._dispatch_tasks(policy)
            if on_poll is not None:
                on_poll()
            if self._start_trials(policy):
                timeout = 0.0
            elif self._running:
                timeout = min(POLL_SECONDS, policy.get_deadline() - time.monotonic())
            else:
                return
            done_futures = wait(self._running, timeout, FIRST_COMPLETED).done
            finished = [(future, self._running.pop(future)) for future in done_futures]
            self._dispatch_tasks(policy)  # Storing is slow, and no worker should wait for it.
            for future, queued_task in finished:
                self._handle_result(future, queued_task)

    def _start_trials(self, policy: SchedulingPolicy) -> bool:
        """Start a trial for each device whose queue is empty, and return whether any started."""
        has_started = False
        for device in self._executor.slot_counts:
            if not self._queues[device] and (coroutine := policy.start_next_trial(device)):
                self._resume_trial(_ActiveTrial(coroutine, next(self._start_orders)), None)
                has_started = True
        return has_started

    def _dispatch_tasks(self, policy: SchedulingPolicy) -> None:
        for device, queue in self._queues.items():
            while queue and self._has_free_slot(device):
                queued_task = heapq.heappop(queue)
                if queued_task.trial.has_failed:
                    continue
                queued_task.attempt_count += 1
                queued_task.start_time = time.monotonic()
                queued_task.timeout = policy.get_timeout(queued_task.task)
                self._running[self._executor.submit(queued_task.task)] = queued_task

    def _has_free_slot(self, device: Device) -> bool:
        running_count = sum(running.device == device for running in self._running.values())
        return running_count < self._executor.slot_counts[device]

    def _enqueue_task(self, queued_task: _QueuedTask) -> None:
        heapq.heappush(self._queues[queued_task.device], queued_task)

    def _resume_trial(self, trial: _ActiveTrial, results: list[FitResult] | None) -> None:
        """Advance `trial` until it needs a task with no cached result, and queue such tasks."""
        try:
            tasks = next(trial.coroutine) if results is None else trial.coroutine.send(results)
            while True:
                trial.results = [self._load_result(task) for task in tasks]
                if not all(trial.results):
                    break
                tasks = trial.coroutine.send([result for result in trial.results if result])
        except StopIteration:
            return
        for index, task in enumerate(tasks):
            if trial.results[index] is None:
                device = self._get_device(task.model_name)
                self._enqueue_task(_QueuedTask(trial.start_order, index, trial, task, device))

    def _load_result(self, task: FitTask) -> FitResult | None:
        if task.returns_pipeline and not self._get_pipeline_path(task).exists():
            return None
        artifact = self._store.load(task.key, task.split_index)
        if artifact is None:
            return None
        return FitResult(artifact.values, artifact.validation_indices, artifact.seconds)

    def _handle_result(self, future: Future[FitResult], queued_task: _QueuedTask) -> None:
        trial, task = queued_task.trial, queued_task.task
        if trial.has_failed:
            return
        try:
            result = future.result()
        except WorkerCrashError as error:
            if queued_task.attempt_count < MAX_ATTEMPTS:
                self._enqueue_task(queued_task)
            else:
                self._fail_trial(
                    trial, TaskError(f"The worker crashed on every attempt ({error}).")
                )
            return
        except TaskError as error:
            self._fail_trial(trial, error)
            return
        self.fit_count += 1
        if result.pipeline is not None:
            write_atomic(self._get_pipeline_path(task), result.pipeline, durable=False)
        if not result.is_truncated:  # A larger time budget may complete the curve.
            self._store.save(task.key, task.split_index, result)
        trial.results[queued_task.result_index] = result
        if all(trial.results):
            self._resume_trial(trial, [result for result in trial.results if result])

    def _cancel_timed_out_tasks(self) -> None:
        """If a task has exceeded its timeout, fail every active trial of its model."""
        for future, running_task in list(self._running.items()):
            is_timed_out = time.monotonic() - running_task.start_time > running_task.timeout
            if is_timed_out and future in self._running and not future.done():
                message = f"One fit exceeded its timeout of {running_task.timeout:.1f} s."
                self._cancel_model(running_task.task.model_name, TaskTimeoutError(message))

    def _cancel_model(self, model_name: str, error: TaskError) -> None:
        queue = self._queues[self._get_device(model_name)]
        cancelled_tasks = [queued for queued in queue if queued.task.model_name == model_name]
        for future, queued_task in list(self._running.items()):
            if queued_task.task.model_name == model_name:
                self._executor.cancel(future)
                cancelled_tasks.append(self._running.pop(future))
        for queued_task in cancelled_tasks:
            if not queued_task.trial.has_failed:
                self._fail_trial(queued_task.trial, error)

    def _fail_trial(self, trial: _ActiveTrial, error: TaskError) -> None:
        trial.has_failed = True
        with suppress(StopIteration):
            trial.coroutine.throw(error)

    def _get_pipeline_path(self, task: FitTask) -> Path:
        assert self._pipeline_directory is not None
        return get_pipeline_path(self._pipeline_directory, task.key, task.split_index)


def get_pipeline_path(directory: Path, key: str, split_index: int) -> Path:
    """Return the temporary file that contains a task's pickled pipeline."""
    return get_artifact_path(directory, key, split_index).with_suffix(".pickle")
