"""The objects that one command builds from a project, and shares between its steps."""

import copy
from collections.abc import Iterable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from foldstack.config import Settings
from foldstack.data.dataset import load_dataset
from foldstack.data.splits import build_splits
from foldstack.evaluation.metrics import find_metric
from foldstack.evaluation.scorer import Scorer
from foldstack.execution.executor import Executor
from foldstack.execution.factory import configure_threads
from foldstack.execution.task import WorkerContext
from foldstack.features.builder import FeatureBuilder
from foldstack.features.feature_sets import FeatureFrames
from foldstack.features.hidden_columns import get_hidden_columns
from foldstack.models.model import Model
from foldstack.models.registry import BUILT_IN_MODELS
from foldstack.models.resolution import resolve_models
from foldstack.models.textbook import build_textbook_models
from foldstack.pipeline.catalog import ModelCatalog, SharedFeatures
from foldstack.pipeline.project import Project
from foldstack.search.runner import TrainingLoss
from foldstack.storage import keys
from foldstack.storage.aggregation import PredictionAggregator
from foldstack.storage.artifacts import ArtifactStore
from foldstack.storage.experiments import validate_name
from foldstack.storage.hashing import get_library_versions
from foldstack.storage.last_run import read_last_run
from foldstack.storage.records import RunInputs

# These settings cannot change a submission.
UNRECORDED_SETTINGS = {"competition", "input", "store_gb", "gpu_jobs"}


class Session:
    """A project's data, splits and models under one set of settings.

    Creating one validates everything that can be validated before training. It belongs to the
    pipeline layer; lower layers receive its parts.

    Attributes:
        settings: The project's settings with this command's overrides.
        frames: The parsed tables, and the outputs of feature functions on them.
        shared_frame: All rows after the user's `features` function.
        meta_learner: The user's `LEVEL2`, or the textbook recipe's; None for the built-in one.
        postprocess: The user's `adjust`, if it applies.
    """

    def __init__(self, project: Project, settings: Settings):
        self.project = project
        self.settings = settings
        self.code = project.load_code()
        self.metric = find_metric(settings.metric, self.code.metric)
        sources = project.find_sources()
        self.source_hashes = keys.hash_sources(sources)
        self._code_hashes = self.code.compute_hashes()
        self.dataset = dataset = load_dataset(sources, settings, self.metric.requirements)
        self.frames = FeatureFrames(dataset.train, dataset.extra, dataset.test, dataset.id_column)
        self.shared_functions = () if self.code.features is None else (self.code.features,)
        self.shared_frame = frame = self.frames.compute(self.shared_functions)
        self.splits = build_splits(settings, dataset, frame.labelled, frame.test)
        self.scorer = Scorer(
            self.metric, dataset.target, dataset.y, dataset.sample_weight, self.splits
        )
        self.is_textbook = settings.recipe == "textbook"
        is_postprocessed = settings.postprocess and not self.is_textbook
        self.postprocess = self.code.adjust if is_postprocessed else None
        models, self.meta_learner = self.code.models, self.code.level2
        if self.is_textbook:
            models, self.meta_learner = build_textbook_models(
                dataset.target.is_classification, settings.seed
            )
        self._user_models: dict[str, Model] = resolve_models(models)
        for name in self._user_models:
            validate_name(name)

    @cached_property
    def catalog(self) -> ModelCatalog:
        """The models, with their features and keys."""
        settings = self.settings
        feature_builder = FeatureBuilder(
            self.frames,
            self.dataset.y,
            self.splits,
            get_hidden_columns(
                settings.split, settings.split_by, self.dataset.id_column, self.shared_frame.rows
            ),
            settings.seed,
            settings.column_types,
        )
        return ModelCatalog(
            self._user_models,
            {} if self.is_textbook else BUILT_IN_MODELS,
            SharedFeatures(self.code.features, self.code.fold_features, self.code.feature_groups),
            feature_builder,
            range(self.splits.refit_index),
            self.training_key,
            settings.seed,
            settings.device,
            self.weights_directory,
        )

    @cached_property
    def weights_directory(self) -> Path | None:
        """The `weights_directory` setting, relative to the competition directory."""
        if self.settings.weights_directory is None:
            return None
        path = Path(self.settings.weights_directory).expanduser()
        return (self.project.directory or Path.cwd()).absolute() / path

    @cached_property
    def loss(self) -> TrainingLoss:
        """The loss that trials are compared on."""
        dataset = self.dataset
        y = dataset.target.transform(dataset.y)
        return TrainingLoss(dataset.target, y, dataset.training_weight, self.splits.scored_indices)

    @cached_property
    def store(self) -> ArtifactStore:
        """The artifact store in the output directory."""
        dataset = self.dataset
        return ArtifactStore(
            self.project.output.root,
            dataset.train_ids,
            dataset.test_ids,
            self.splits.fold_indices,
            dataset.target.prediction_columns,
        )

    @cached_property
    def aggregator(self) -> PredictionAggregator:
        """Assembles artifacts into OOF and test predictions."""
        target = self.dataset.target
        mean_prediction = np.mean(target.encode_as_predictions(self.dataset.y), axis=0)
        return PredictionAggregator(self.splits, mean_prediction.astype(target.dtype))

    @cached_property
    def rows_key(self) -> str:
        """See `storage.keys`."""
        dataset = self.dataset
        return keys.compute_rows_key(
            dataset.train_ids,
            dataset.test_ids,
            dataset.y[: dataset.train_row_count],
            dataset.target.classes,
            self.splits.fold_indices,
        )

    @cached_property
    def splits_key(self) -> str:
        """See `storage.keys`."""
        return keys.compute_splits_key(self.splits)

    @cached_property
    def training_key(self) -> str:
        """See `storage.keys`."""
        dataset = self.dataset
        return keys.compute_training_key(
            self.rows_key, self.splits_key, dataset.y, dataset.training_weight, dataset.target
        )

    @cached_property
    def data_key(self) -> str:
        """See `storage.keys`."""
        return keys.compute_data_key(self.training_key, self.source_hashes, self.is_textbook)

    def create_scratch_store(self) -> ArtifactStore:
        """Return an empty store that is deleted when the command ends."""
        store = copy.copy(self.store)
        store.root = self.project.output.scratch_directory
        return store

    def describe_inputs(self) -> RunInputs:
        """Return the hashes, settings and versions of the inputs, for later staleness checks."""
        settings = self.project.settings
        return {
            "data": self.source_hashes,
            "code": self._code_hashes,
            "setting": settings.model_dump(exclude_defaults=True, exclude=UNRECORDED_SETTINGS),
            "version": get_library_versions(),
        }

    def broadcast_models(
        self, executor: Executor, splits_by_model: Mapping[str, Iterable[int]]
    ) -> None:
        """Send the named models to `executor`, with their features for the given splits.

        Raises:
            FoldstackError: Feature code failed, a model's package is not installed, or `device` is
                "cuda" and there is no GPU.
        """
        catalog, dataset = self.catalog, self.dataset
        models = {name: catalog.get_model(name) for name in splits_by_model}
        for name in models:
            catalog.check_packages(name)
        cell_count = dataset.train_row_count * self.shared_frame.rows.shape[1]
        context = WorkerContext(
            target=dataset.target,
            y=self.loss.y,
            sample_weight=dataset.training_weight,
            splits=self.splits,
            models=models,
            features={
                name: catalog.build_features(name, split_indices)
                for name, split_indices in splits_by_model.items()
            },
            seed=self.settings.seed,
            thread_count=configure_threads(executor, cell_count),
            device=self.settings.device,
            gpu_jobs=self.settings.gpu_jobs,
            weights_directory=self.weights_directory,
        )
        executor.broadcast(context, self.code.modules)


def open_session(project: Project, overrides: Mapping[str, Any] | None = None) -> Session:
    """Load the project under its settings and the `overrides` that are not None."""
    return Session(project, project.override_settings(overrides or {}))


def open_trained_session(project: Project, overrides: Mapping[str, Any] | None = None) -> Session:
    """Like `open_session`, on the folds of the last training, which `--seed` may have changed."""
    last_run = read_last_run(project.output.last_run_path)
    seed = last_run.used if last_run.setting == project.settings.seed else None
    return open_session(project, {"seed": seed, **(overrides or {})})
