"""Simulate a cluster's utilization on a search that has already run once.

    python scripts/simulate_cluster.py DIRECTORY [--slots 32] [--scale 1] [--trials N]

Train DIRECTORY first, with the same `--trials`. The real scheduler, samplers and store then repeat
that search in an empty output directory, while each task sleeps for its measured duration and
returns its stored predictions. The network is not simulated.
"""

import argparse
import tempfile
import time
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

from foldstack.execution.task import FitResult, FitTask
from foldstack.pipeline.base_search import BaseModelSearch
from foldstack.pipeline.project import open_project
from foldstack.pipeline.runtime import limit_threads
from foldstack.pipeline.session import Session, open_trained_session
from foldstack.storage.artifacts import ArtifactStore


class ReplayExecutor:
    """An executor whose tasks sleep for their stored duration, multiplied by `time_scale`.

    Attributes:
        intervals: The start and end time of each task.
    """

    def __init__(self, store: ArtifactStore, slot_count: int, time_scale: float):
        self.slot_counts = {"cpu": slot_count, "cuda": slot_count}
        self.intervals: list[tuple[float, float]] = []
        self._store = store
        self._time_scale = time_scale
        self._threads = ThreadPoolExecutor(slot_count)

    def broadcast(self, context: object, user_modules: object) -> None:
        """Do nothing, because no task is computed."""

    def submit(self, task: FitTask) -> Future[FitResult]:
        """Start replaying `task`."""
        return self._threads.submit(self._replay_task, task)

    def cancel(self, future: Future[FitResult]) -> None:
        """Cancel a task that has not started."""
        future.cancel()

    def close(self) -> None:
        """Wait for the running tasks."""
        self._threads.shutdown()

    def _replay_task(self, task: FitTask) -> FitResult:
        artifact = self._store.load(task.key, task.split_index)
        if artifact is None:
            raise SystemExit(f"{task.key} has no measured duration. Train the directory first.")
        duration = artifact.seconds * self._time_scale
        start_time = time.monotonic()
        self.intervals.append((start_time, start_time + duration))
        time.sleep(duration)
        return FitResult(artifact.values, artifact.validation_indices, artifact.seconds)


def simulate_search(
    directory: Path, slot_count: int, time_scale: float, trial_count: int | None
) -> str:
    """Replay the search of `directory` on `slot_count` slots, and describe their utilization."""
    with limit_threads(), tempfile.TemporaryDirectory() as output_directory:
        trained_session = open_trained_session(open_project(directory), {"trials": trial_count})
        empty_project = open_project(directory, Path(output_directory))
        session = Session(empty_project, trained_session.settings)
        executor = ReplayExecutor(trained_session.store, slot_count, time_scale)
        with closing(executor), empty_project.output.lock():
            search = BaseModelSearch(session, executor, label=None, pipeline_directory=None)
            search.run(time.monotonic(), on_progress=None)
    start_times, end_times = zip(*executor.intervals, strict=True)
    busy_seconds = sum(end_times) - sum(start_times)
    elapsed_seconds = max(end_times) - min(start_times)
    utilization = busy_seconds / (slot_count * elapsed_seconds)
    return (
        f"Simulated {len(start_times):,} tasks, {busy_seconds:.0f} s in total, in "
        f"{elapsed_seconds:.1f} s: {slot_count} slots were {utilization:.0%} busy."
    )


def main() -> None:
    """Parse the arguments and print the result."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("directory", type=Path)
    parser.add_argument("--slots", type=int, default=32)
    parser.add_argument("--scale", type=float, default=1, help="multiplies the measured durations")
    parser.add_argument("--trials", type=int)
    arguments = parser.parse_args()
    directory = arguments.directory.resolve()
    print(simulate_search(directory, arguments.slots, arguments.scale, arguments.trials))


if __name__ == "__main__":
    main()
