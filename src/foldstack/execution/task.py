"""The fit task: maps a model, its parameters and a split to predictions.

It is a pure, seeded function. Tuning, resuming, refitting and reproducing all schedule it.
"""

import threading
import time
import warnings
from collections import OrderedDict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import cloudpickle
import numpy as np

from foldstack.arrays import Array
from foldstack.config import Device
from foldstack.data.splits import CVSplits
from foldstack.data.target import Target
from foldstack.exceptions import FoldstackError, describe_exception
from foldstack.execution.encoding import EncodedSplit, encode_split
from foldstack.execution.fitted_pipeline import FittedPipeline
from foldstack.execution.gpus import is_out_of_memory
from foldstack.features.builder import SplitFeatures
from foldstack.models.context import FitContext, Params
from foldstack.models.early_stopping import MAX_ROUNDS, LossMonitor
from foldstack.models.estimator import select_weights
from foldstack.models.fitting import SEED_MODULUS, compute_loss_curves, fit_estimator
from foldstack.models.model import Model
from foldstack.storage.artifacts import Artifact
from foldstack.storage.hashing import compute_digest

MAX_CACHE_BYTES = 400e6


class TaskError(Exception):
    """A model raised an exception or repeatedly crashed its worker. It fails one trial."""


class TaskTimeoutError(TaskError):
    """A task was cancelled, because it exceeded its timeout under a time budget."""


@dataclass(frozen=True)
class FitTask:
    """One trial on one split.

    Attributes:
        model_name: A key of `WorkerContext.models`.
        params: The trial's parameters.
        split_index: An index into `CVSplits.splits`.
        key: The artifact key of the result.
        is_stopping: Whether to record loss curves instead of predicting.
        timeout: The seconds after which early stopping is truncated, or None.
        max_rounds: The round limit of early stopping.
        returns_pipeline: Whether the result includes the fitted pipeline.
    """

    model_name: str
    params: Params
    split_index: int
    key: str
    is_stopping: bool = False
    timeout: float | None = None
    max_rounds: int = MAX_ROUNDS
    returns_pipeline: bool = False


@dataclass(frozen=True)
class FitResult(Artifact):
    """The artifact of a task, plus fields that are never stored.

    Attributes:
        is_truncated: Whether the timeout ended early stopping.
        encoding_seconds: The preprocessing time that an early-stopping fit omits from `seconds`.
        pipeline: The pickled `FittedPipeline`, if the task requested it.
    """

    is_truncated: bool = False
    encoding_seconds: float = 0.0
    pipeline: bytes | None = None


@dataclass
class WorkerContext:
    """The state that all tasks of a command share. It is sent to each worker once.

    Attributes:
        target: The dataset's target.
        y: The labels of the train and extra rows, on the training scale.
        sample_weight: Their training weights, or None.
        splits: The splits.
        models: The resolved models, by name.
        features: Each model's features, by split index. Models may share one mapping.
        seed: The run's seed.
        thread_count: The threads that one task may use.
        device: The `device` setting.
        gpu_jobs: The maximum number of concurrent tasks on one GPU.
        weights_directory: See `FitContext`.
        cache: Encoded splits, least recently used first.
    """

    target: Target
    y: Array
    sample_weight: Array | None
    splits: CVSplits
    models: Mapping[str, Model]
    features: Mapping[str, Mapping[int, SplitFeatures]]
    seed: int
    thread_count: int
    device: Device
    gpu_jobs: int = 1
    weights_directory: Path | None = None
    cache: OrderedDict[object, EncodedSplit] = field(default_factory=OrderedDict)

    def get_device(self, task: FitTask) -> Device:
        """Return the device that `task` runs on."""
        return self.models[task.model_name].resources.select_device(self.device)

    def get_required_packages(self) -> set[str]:
        """Return the optional packages that the models need."""
        estimators = [model.estimator for model in self.models.values()]
        return {package for estimator in estimators for package in estimator.required_packages}


_cache_lock = threading.Lock()


def run_task(context: WorkerContext, task: FitTask) -> FitResult:
    """Run `task`.

    Raises:
        TaskError: The model raised an exception, or its predictions are invalid.
        FoldstackError: The model's library cannot use the GPU, so no trial could succeed.
    """
    is_on_gpu = context.get_device(task) == "cuda"
    is_gpu_checked = not is_on_gpu
    try:
        if is_on_gpu:
            context.models[task.model_name].estimator.check_gpu_support()
            is_gpu_checked = True
        with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
            result = fit_split(context, task)
        if not np.isfinite(result.values).all():
            raise FoldstackError("The model predicted NaN or infinity.")
    except (Exception, SystemExit) as error:
        if isinstance(error, FoldstackError) and not is_gpu_checked:
            raise
        message = describe_exception(error)
        if is_on_gpu and is_out_of_memory(error):
            message = f"The GPU ran out of memory with `gpu_jobs` = {context.gpu_jobs}. {message}"
        raise TaskError(message) from None
    return result


def fit_split(context: WorkerContext, task: FitTask) -> FitResult:
    """Like `run_task`, but exceptions and warnings propagate unchanged."""
    start_time = time.monotonic()
    model = context.models[task.model_name]
    encoded = _get_encoded_split(context, task)
    encoding_seconds = time.monotonic() - start_time
    y = context.y[encoded.train_indices]
    sample_weight = select_weights(context.sample_weight, encoded.train_indices)
    validation_indices = context.splits.splits[task.split_index].validation_indices
    # The round count is excluded, so that a network repeats the fit that selected it.
    seed_params = {name: value for name, value in task.params.items() if name != "rounds"}
    seed = int(compute_digest(context.seed, task.split_index, seed_params), 16) % SEED_MODULUS
    fit_context = FitContext(
        context.target,
        seed,
        categorical_count=encoded.encoder.preprocessor.categorical_count_,
        thread_count=context.thread_count,
        device=context.get_device(task),
        gpu_memory_fraction=1 / context.gpu_jobs,
        weights_directory=context.weights_directory,
        cache=encoded.estimator_cache,
    )
    if task.is_stopping:
        assert model.early_stopping is not None
        monitor = LossMonitor(
            encoded.validation,
            context.y[validation_indices],
            select_weights(context.sample_weight, validation_indices),
            task.timeout,
            task.max_rounds,
            model.early_stopping.tolerance,
        )
        curves, first_round_time, is_truncated = compute_loss_curves(
            model.estimator,
            task.params,
            encoded.train,
            y,
            sample_weight,
            replace(fit_context, monitor=monitor),
        )
        seconds = time.monotonic() - (first_round_time or start_time)
        return FitResult(curves, None, seconds, is_truncated, encoding_seconds)

    params = task.params
    if task.split_index == context.splits.refit_index and model.early_stopping is not None:
        rounds = np.multiply(params["rounds"], model.early_stopping.refit_round_factor)
        params = params | {"rounds": np.ceil(rounds).astype(int).tolist()}
    predictor = fit_estimator(
        model.estimator, params, encoded.train, y, sample_weight, fit_context, model.seeds
    )
    pipeline = FittedPipeline(
        encoded.encoder, predictor, context.target, model.estimator.modifies_input
    )
    # Separate calls give the test rows the batches, and so the rounding, of a saved ensemble.
    matrices = (encoded.validation, encoded.test)
    predictions = np.concatenate([pipeline.predict_encoded(matrix) for matrix in matrices])
    serialized_pipeline = cloudpickle.dumps(pipeline) if task.returns_pipeline else None
    seconds = time.monotonic() - start_time
    return FitResult(predictions, validation_indices, seconds, pipeline=serialized_pipeline)


def _get_encoded_split(context: WorkerContext, task: FitTask) -> EncodedSplit:
    """Encode the task's split, or reuse the matrices of an earlier task."""
    model = context.models[task.model_name]
    features = context.features[task.model_name][task.split_index]
    encoding = model.get_encoding(task.params)
    # A Dask worker may run several threads, and a binned dataset is not thread-safe.
    key = id(features), encoding, model.extra, task.split_index, threading.get_ident()
    is_cacheable = not model.estimator.modifies_input
    with _cache_lock:
        if is_cacheable and key in context.cache:
            context.cache.move_to_end(key)
            return context.cache[key]
        _evict_from_cache(context.cache)
    encoded = encode_split(
        features, context.splits, task.split_index, context.target, context.y, encoding, model.extra
    )
    if is_cacheable:
        with _cache_lock:
            context.cache[key] = encoded
    return encoded


def _evict_from_cache(cache: OrderedDict[Any, EncodedSplit]) -> None:
    """Evict entries until another entry of the largest cached size fits in `MAX_CACHE_BYTES`."""
    sizes = [encoded.byte_count for encoded in cache.values()]
    while sizes and sum(sizes) + max(sizes) > MAX_CACHE_BYTES:
        cache.popitem(last=False)
        del sizes[0]
