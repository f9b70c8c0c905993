"""Find the GPUs of this machine, and recognize their errors."""

import ctypes
import os
import re

from foldstack.exceptions import FoldstackError

CUDA_SUCCESS = 0
VISIBLE_DEVICES_VARIABLE = "CUDA_VISIBLE_DEVICES"
# The error messages of PyTorch, CatBoost and XGBoost.
OUT_OF_MEMORY_PATTERN = re.compile(
    r"out of memory|cudaErrorMemoryAllocation|Memory allocation error|_ALLOC_FAILED", re.IGNORECASE
)


def count_gpus() -> int:
    """Return the number of CUDA GPUs that this process may use."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return 0
    gpu_count = ctypes.c_int(0)
    if driver.cuInit(0) == CUDA_SUCCESS:
        driver.cuDeviceGetCount(ctypes.byref(gpu_count))
    return gpu_count.value


def find_gpu_ids() -> list[str]:
    """Return the value of `CUDA_VISIBLE_DEVICES` that selects each usable GPU.

    Raises:
        FoldstackError: There is none.
    """
    gpu_count = count_gpus()
    if not gpu_count:
        raise FoldstackError(
            '`device = "cuda"` is set, but no CUDA GPU was found. Set `device = "cpu"`.'
        )
    if visible_devices := os.environ.get(VISIBLE_DEVICES_VARIABLE):
        return visible_devices.split(",")[:gpu_count]
    return [str(index) for index in range(gpu_count)]


def is_out_of_memory(error: BaseException) -> bool:
    """Return whether `error`, raised by a task on a GPU, reports a failed GPU allocation."""
    return OUT_OF_MEMORY_PATTERN.search(str(error)) is not None
