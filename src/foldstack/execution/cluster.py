"""The executor that runs tasks on a Dask cluster."""

import logging
import platform
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

from foldstack.config import Device
from foldstack.exceptions import FoldstackError
from foldstack.execution.executor import WorkerCrashError
from foldstack.execution.gpus import count_gpus
from foldstack.execution.serialization import serialize
from foldstack.execution.task import FitResult, FitTask, TaskError, WorkerContext
from foldstack.storage.hashing import compute_digest

try:
    import distributed

    from foldstack.execution import cluster_worker
except ImportError:
    raise FoldstackError(
        "--scheduler needs Dask. In foldstack's directory, run `pip install '.[dask]'`."
    ) from None

CONNECT_TIMEOUT_SECONDS = 6
CLOSE_TIMEOUT_SECONDS = 2
SLOT_REFRESH_SECONDS = 2
GPU_RESOURCE = "GPU"
GPU_WORKER_HINT = (
    "Start one worker for each GPU: `CUDA_VISIBLE_DEVICES=0 dask worker ADDRESS --resources GPU=1`."
)
# Dask subtracts resources in floating point, where `gpu_jobs` exact fractions may exceed 1.
RESOURCE_MARGIN = 1e-6


class ClusterExecutor:
    """Runs one task on each thread of a Dask cluster.

    A GPU task requires a fraction of a worker's "GPU" resource.

    Args:
        address: The scheduler's address.
        output_root: Identifies the run, so that a resumed run replaces the context that a killed
            run left on the workers.
        gpu_jobs: The number of concurrent tasks on each GPU; 0 to use no GPU.

    Raises:
        FoldstackError: If the scheduler is unreachable, has no workers or incompatible workers, or
            `gpu_jobs` is set and no worker has a GPU.
    """

    def __init__(self, address: str, output_root: Path, gpu_jobs: int = 0):
        for logger_name in ("distributed", "distributed.client"):
            logging.getLogger(logger_name).setLevel(logging.CRITICAL)
        self._address = address
        self._gpu_jobs = gpu_jobs
        self._plugin_name = f"foldstack-{compute_digest(platform.node(), str(output_root))}"
        self._remote_futures: dict[Future[FitResult], Any] = {}
        try:
            self._client = distributed.Client(
                address, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False
            )
        except (OSError, ValueError):
            raise FoldstackError(
                f"No Dask scheduler responds at {address}. Start one with `dask scheduler`."
            ) from None
        try:
            self._check_workers()
            if gpu_jobs:
                self._check_gpu_workers()
            self._refresh_slot_counts()
        except BaseException:
            self._client.close()
            raise

    def broadcast(self, context: WorkerContext, user_modules: Sequence[ModuleType]) -> None:
        """Replace the context on every worker. Earlier tasks that still run are interrupted."""
        self._context = context
        self._user_modules = user_modules
        plugin = cluster_worker.ContextPlugin(
            serialize(context, user_modules), context.get_required_packages()
        )
        with self._translate_errors():
            self._client.register_plugin(plugin, name=self._plugin_name)

    def submit(self, task: FitTask) -> Future[FitResult]:
        """Send `task` to the scheduler."""
        future: Future[FitResult] = Future()
        serialized_task = serialize(task, self._user_modules)
        options: dict[str, Any] = {"pure": False}
        if self._context.get_device(task) == "cuda":
            gpu_fraction = 1 / self._gpu_jobs - RESOURCE_MARGIN
            options |= {"resources": {GPU_RESOURCE: gpu_fraction}, "priority": 1}
        elif self._gpu_jobs and self._cpu_addresses:
            # On a GPU worker, it would occupy a thread while the GPU is idle.
            options |= {"workers": self._cpu_addresses, "allow_other_workers": True}
        with self._translate_errors():
            if time.monotonic() - self._slot_refresh_time > SLOT_REFRESH_SECONDS:
                self._refresh_slot_counts()
            remote_future = self._client.submit(
                cluster_worker.run_remote_task, self._plugin_name, serialized_task, **options
            )
            self._remote_futures[future] = remote_future
            remote_future.add_done_callback(partial(self._resolve_future, future))
        return future

    def cancel(self, future: Future[FitResult]) -> None:
        """Cancel `future` unless it has finished. Its task stops when it next runs Python code."""
        remote_future = self._remote_futures.get(future)
        if future.cancel() and remote_future is not None:
            with self._translate_errors():
                remote_future.cancel()

    def close(self) -> None:
        """Cancel all tasks, remove the context from the workers and disconnect."""
        if self._client.status == "running":
            with suppress(Exception):  # No context may have been broadcast.
                self._client.cancel(list(self._remote_futures.values()))
                self._client.unregister_worker_plugin(self._plugin_name)
        self._client.close(timeout=CLOSE_TIMEOUT_SECONDS)

    def _check_workers(self) -> None:
        try:
            self._client.wait_for_workers(1, timeout=CONNECT_TIMEOUT_SECONDS)
            messages = self._client.run(
                cluster_worker.describe_version_mismatch,
                expected_versions=cluster_worker.get_environment_versions(),
            )
        except TimeoutError:
            raise FoldstackError(
                f"The scheduler has no workers. Start workers with `dask worker {self._address}`."
            ) from None
        except (ImportError, TypeError, AttributeError) as error:
            raise FoldstackError(f"Install this foldstack on every worker: {error}.") from None
        for message in messages.values():
            if message:
                raise FoldstackError(message)

    def _get_gpu_workers(self) -> dict[str, Any]:
        """Return Dask's description of each worker that declares a GPU, by its address."""
        workers = self._client.scheduler_info(n_workers=-1)["workers"]
        return {
            address: worker
            for address, worker in workers.items()
            if worker["resources"].get(GPU_RESOURCE)
        }

    def _check_gpu_workers(self) -> None:
        workers = self._get_gpu_workers()
        if not workers:
            raise FoldstackError(
                f'`device = "cuda"` is set, but no worker declares a GPU. {GPU_WORKER_HINT}'
            )
        for address, gpu_count in self._client.run(count_gpus, workers=list(workers)).items():
            declared_count = workers[address]["resources"][GPU_RESOURCE]
            if gpu_count != 1 or declared_count != 1:
                raise FoldstackError(
                    f"Worker {workers[address]['name']} declares GPU={declared_count:g}, and its "
                    f"count of usable CUDA GPUs is {gpu_count}; both must be 1. {GPU_WORKER_HINT}"
                )

    def _refresh_slot_counts(self) -> None:
        """Workers may join and leave during a run."""
        gpu_workers = self._get_gpu_workers() if self._gpu_jobs else {}
        gpu_slot_count = sum(
            min(worker["nthreads"], self._gpu_jobs) for worker in gpu_workers.values()
        )
        thread_counts = self._client.nthreads()
        self._cpu_addresses = [address for address in thread_counts if address not in gpu_workers]
        cpu_slot_count = sum(thread_counts[address] for address in self._cpu_addresses)
        if not cpu_slot_count:
            cpu_slot_count = sum(thread_counts.values()) - gpu_slot_count
        self.slot_counts: dict[Device, int] = {"cpu": max(cpu_slot_count, 1)}
        if self._gpu_jobs:
            self.slot_counts["cuda"] = max(gpu_slot_count, 1)
        self._slot_refresh_time = time.monotonic()

    def _resolve_future(self, future: Future[FitResult], remote_future: Any) -> None:
        self._remote_futures.pop(future, None)
        if not future.set_running_or_notify_cancel():
            return
        try:
            with self._translate_errors():
                future.set_result(remote_future.result())
        except BaseException as error:
            future.set_exception(error)

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except distributed.KilledWorker as error:
            raise WorkerCrashError(f"on {error.last_worker.name}") from None
        except (TaskError, FoldstackError):
            raise
        except Exception as error:
            raise FoldstackError(
                f"The cluster at {self._address} failed ({type(error).__name__}). "
                "Finished work is kept; train again."
            ) from None
