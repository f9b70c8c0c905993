"""Train both levels: search the base models, then build the ensemble."""

import time
from collections.abc import Mapping
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from typing import Any

from foldstack.exceptions import FoldstackError
from foldstack.execution.executor import Executor, InlineExecutor
from foldstack.execution.factory import create_executor
from foldstack.pipeline.base_search import BaseModelSearch, ProgressCallback
from foldstack.pipeline.candidates import select_experiments, select_pinned, select_stackable
from foldstack.pipeline.ensembling import EnsembleRun
from foldstack.pipeline.project import Project
from foldstack.pipeline.results import RunResult
from foldstack.pipeline.runtime import limit_threads
from foldstack.pipeline.saving import assemble_ensemble
from foldstack.pipeline.session import Session
from foldstack.storage.experiments import load_experiments, validate_name
from foldstack.storage.last_run import LastRun, write_last_run


@dataclass(frozen=True)
class TrainOptions:
    """The options of one `train` command.

    Attributes:
        overrides: Settings for this run alone, such as `time` or `models`. None is ignored.
        name: Names the run, and prefixes the names of its experiments.
        job_count: The maximum local worker count; None for one per core.
        scheduler_address: The address of a Dask scheduler, or None.
        is_in_process: Whether fits run in this process instead of in workers.
        keeps_ensemble: Whether the result includes the `FittedEnsemble`.
        start_time: The monotonic time from which a time budget counts.
        on_progress: Called while fits run.
    """

    overrides: Mapping[str, Any] = field(default_factory=dict)
    name: str | None = None
    job_count: int | None = None
    scheduler_address: str | None = None
    is_in_process: bool = False
    keeps_ensemble: bool = False
    start_time: float = field(default_factory=time.monotonic)
    on_progress: ProgressCallback | None = None


def train_models(project: Project, options: TrainOptions) -> RunResult:
    """Train, then write the submission and its record.

    A failure leaves the submission and the experiments unchanged. After `KeyboardInterrupt`, the
    finished trials are saved as experiments.

    Raises:
        FoldstackError: The input or the user's code is invalid, or no model has a result.
    """
    settings = project.override_settings(options.overrides)
    if options.name is not None:
        validate_name(options.name)
    with project.output.lock():
        executor: Executor = InlineExecutor()
        if not options.is_in_process:
            # Under a time budget, the workers import their libraries while the data is read.
            executor = create_executor(
                project.output,
                options.job_count,
                options.scheduler_address,
                gpu_jobs=settings.active_gpu_jobs,
                prestart=settings.time is not None,
            )
        with closing(executor), limit_threads():
            project.copy_bundled_tables()
            return _train_session(Session(project, settings), executor, options)


def _train_session(session: Session, executor: Executor, options: TrainOptions) -> RunResult:
    output = session.project.output
    stackable = select_stackable(load_experiments(output.experiments_directory), session.rows_key)
    select_pinned(stackable, session.settings.pin)  # An invalid name fails before the training.
    pipeline_directory = output.scratch_directory if options.keeps_ensemble else None
    search = BaseModelSearch(session, executor, options.name, pipeline_directory)
    added_names = list(options.overrides.get("models") or ())
    if search.plan.baseline is not None:
        added_names.append(search.plan.baseline.name)
    # Written now and renamed later, so that a full disk cannot separate it from the submission.
    staged_path = output.scratch_directory / output.last_run_path.name
    last_run = LastRun(
        used=session.settings.seed, setting=session.project.settings.seed, models=added_names
    )
    write_last_run(staged_path, last_run)
    try:
        search.run(options.start_time, options.on_progress)
        experiments = load_experiments(output.experiments_directory)
        selected = select_experiments(session, experiments, added_names)
        run = EnsembleRun(session, selected, search.get_predictions())
        result = run.publish(options.name)
    except KeyboardInterrupt:
        executor.close()
        search.checkpointer.save_experiments(is_final=False)
        staged_path.replace(output.last_run_path)
        raise
    except Exception:
        with suppress(FoldstackError):  # The disk may be full.
            search.checkpointer.roll_back()
        raise
    staged_path.replace(output.last_run_path)
    result = replace(result, search=search.build_report())
    if pipeline_directory is None:
        return result
    record = result.record
    ensemble = assemble_ensemble(
        session, run.stack, record.members, record.postprocessor_inputs, pipeline_directory
    )
    return replace(result, ensemble=ensemble)
