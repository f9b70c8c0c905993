"""Create an executor and configure it for the hardware."""

from foldstack.execution.executor import Executor, count_cpu_cores
from foldstack.execution.gpus import find_gpu_ids
from foldstack.execution.local import LocalExecutor
from foldstack.storage.output import OutputDirectory

MAX_DEFAULT_WORKERS = 32
MULTITHREADING_MIN_CELLS = 3e6
MAX_TASK_THREADS = 4
MIN_MULTITHREADED_SLOTS = 4


def create_executor(
    output: OutputDirectory,
    job_count: int | None,
    scheduler_address: str | None,
    *,
    gpu_jobs: int = 0,
    prestart: bool = False,
) -> Executor:
    """Return a Dask executor if `scheduler_address` is given, and otherwise a local executor.

    Args:
        output: The locked output directory.
        job_count: The maximum number of local CPU workers; None for one on each core.
        scheduler_address: The address of a Dask scheduler, or None.
        gpu_jobs: The number of concurrent tasks on each GPU; 0 to use no GPU.
        prestart: Whether local workers start now instead of with the first task.

    Raises:
        FoldstackError: If the cluster is unreachable or incompatible, `gpu_jobs` is set and there
            is no GPU, or the platform is Windows.
    """
    if scheduler_address:
        from foldstack.execution.cluster import ClusterExecutor

        return ClusterExecutor(scheduler_address, output.root, gpu_jobs)
    slot_count = max(1, min(job_count or MAX_DEFAULT_WORKERS, count_cpu_cores()))
    gpu_ids = find_gpu_ids() if gpu_jobs else []
    executor = LocalExecutor(
        slot_count, output.worker_log_path, output.scratch_directory, gpu_ids, gpu_jobs
    )
    if prestart:
        executor.start_workers()
    return executor


def configure_threads(executor: Executor, cell_count: int) -> int:
    """Return the thread count for each task, and reduce a local executor's slots to match.

    Args:
        executor: The executor that will run the tasks.
        cell_count: The training table's rows times its columns.
    """
    if not isinstance(executor, LocalExecutor):
        return 1
    core_count = count_cpu_cores()
    thread_count = compute_thread_count(cell_count, core_count)
    executor.slot_counts["cpu"] = min(executor.slot_counts["cpu"], core_count // thread_count)
    return thread_count


def compute_thread_count(cell_count: int, core_count: int) -> int:
    """Return 1, unless the table is large and there are enough cores for several tasks."""
    if cell_count <= MULTITHREADING_MIN_CELLS:
        return 1
    return max(1, min(MAX_TASK_THREADS, core_count // MIN_MULTITHREADED_SLOTS))
