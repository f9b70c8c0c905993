"""The models that the current code defines, each with its features and cache keys."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from foldstack.config import Device
from foldstack.exceptions import FoldstackError, build_unknown_name_error
from foldstack.features.builder import FeatureBuilder, SplitFeatures
from foldstack.features.feature_sets import FeatureFunction, FeatureSet
from foldstack.features.fitted_feature_set import FittedFeatureSet
from foldstack.features.table import FeatureTable
from foldstack.models.baselines import REFERENCE_MODELS
from foldstack.models.model import Model
from foldstack.models.registry import OPTIONAL_MODELS
from foldstack.storage.experiments import ArtifactReference
from foldstack.storage.hashing import hash_path
from foldstack.storage.keys import (
    FeatureHasher,
    compute_fit_key,
    compute_model_key,
    compute_trial_key,
)
from foldstack.storage.libraries import find_version


@dataclass(frozen=True)
class SharedFeatures:
    """The user's feature code that is not specific to one model.

    Attributes:
        function: `features` in features.py.
        transformer: `FOLD_FEATURES`.
        groups: `FEATURE_GROUPS`.
    """

    function: FeatureFunction | None
    transformer: Any
    groups: Mapping[str, Any]

    def build_feature_set(self, model: Model) -> FeatureSet:
        """Return the shared steps, the groups that `model` selects, then its own step.

        Raises:
            FoldstackError: `model` names an unknown group.
        """
        selected_names = self.groups.keys() if model.groups is None else model.groups
        for name in selected_names:
            if name not in self.groups:
                raise build_unknown_name_error("feature group", name, self.groups)
        group_steps = [step for name, step in self.groups.items() if name in selected_names]
        all_steps = [self.function, self.transformer, *group_steps, model.features]
        steps = [step for step in all_steps if step is not None]
        return FeatureSet(
            name=model.name,
            functions=tuple(step for step in steps if not hasattr(step, "fit")),
            transformers=tuple(step for step in steps if hasattr(step, "fit")),
            uses_extra_rows=model.extra == "rows",
        )


class ModelCatalog:
    """Looks up resolved models, and computes their features and keys on demand.

    Args:
        user_models: The user's models, by name.
        built_in_models: The built-in models, which a user's model of the same name replaces.
        shared_features: The feature code that models share.
        feature_builder: Computes and caches the feature tables.
        keyed_split_indices: The splits whose feature values enter the keys.
        training_key: The dataset's training key.
        seed: The run's seed.
        device: The `device` setting.
        weights_directory: Contains pretrained weights, or is None.

    Attributes:
        default_names: The models to train unless the settings name others.
    """

    def __init__(
        self,
        user_models: Mapping[str, Model],
        built_in_models: Mapping[str, Model],
        shared_features: SharedFeatures,
        feature_builder: FeatureBuilder,
        keyed_split_indices: range,
        training_key: str,
        seed: int,
        device: Device,
        weights_directory: Path | None,
    ):
        self.user_model_names = frozenset(user_models)
        self._listed_names = list({**user_models, **built_in_models})
        optional_names = {model.name for model in OPTIONAL_MODELS} - self.user_model_names
        self._models = {**REFERENCE_MODELS, **built_in_models, **user_models}
        optional_names |= {
            name
            for name in built_in_models.keys() - self.user_model_names
            if self._find_missing_packages(name)
        }
        self.default_names = [name for name in self._listed_names if name not in optional_names]
        self._shared_features = shared_features
        self._feature_builder = feature_builder
        self._keyed_split_indices = keyed_split_indices
        self._training_key = training_key
        self._seed = seed
        self._device = device
        self._weights_directory = weights_directory
        self._feature_hasher = FeatureHasher()
        # Computed once, because a model may write a file that its own code names.
        self._fit_keys: dict[str, str] = {}
        self._model_keys: dict[str, str] = {}

    def __contains__(self, name: str) -> bool:
        return name in self._models

    def add_model(self, model: Model) -> None:
        """Register an additional resolved model, which is not trained by default."""
        self._models[model.name] = model

    def get_model(self, name: str) -> Model:
        """Return the model called `name`, or raise `FoldstackError`."""
        if name not in self._models:
            raise build_unknown_name_error("model", name, self._listed_names)
        return self._models[name]

    def get_device(self, name: str) -> Device:
        """Return the device that the model called `name` trains on."""
        return self.get_model(name).resources.select_device(self._device)

    def check_packages(self, name: str) -> None:
        """Raise `FoldstackError` if the model called `name` needs an uninstalled package."""
        if missing_packages := self._find_missing_packages(name):
            raise FoldstackError(
                f"The model {name!r} needs {', '.join(missing_packages)}. In foldstack's "
                "directory, run `make neural`, or `pip install '.[neural]'`."
            )

    def get_feature_set(self, name: str) -> FeatureSet:
        """Return the feature set of the model called `name`."""
        return self._shared_features.build_feature_set(self.get_model(name))

    def build_features(self, name: str, split_indices: Iterable[int]) -> dict[int, SplitFeatures]:
        """Return a model's feature tables, by split index."""
        return self._feature_builder.build(self.get_feature_set(name), split_indices)

    def build_fitted_features(
        self, feature_set: FeatureSet, split_indices: Iterable[int]
    ) -> FittedFeatureSet:
        """Return the state that computes `feature_set` for new rows."""
        return self._feature_builder.get_fitted_feature_set(feature_set, split_indices)

    def get_test_table(self, name: str) -> FeatureTable:
        """Return a model's features for the test rows, as the first fold computes them."""
        return self.build_features(name, [0])[0].test

    def get_fit_key(self, name: str) -> str:
        """Return the model's fit key."""
        if name not in self._fit_keys:
            model = self.get_model(name)
            features = self.build_features(name, self._keyed_split_indices).values()
            tables = [table for split in features for table in (split.labelled, split.test)]
            estimator = model.estimator
            fit_options = model.encoding, model.seeds, model.extra, model.early_stopping
            self._fit_keys[name] = compute_fit_key(
                self._training_key,
                self._feature_hasher.compute_key(tables),
                (type(estimator), vars(estimator), fit_options, self._describe_dependencies(name)),
                self._seed,
                self._device if model.resources.uses_gpu else None,
            )
        return self._fit_keys[name]

    def get_model_key(self, name: str) -> str:
        """Return the model's model key."""
        if name not in self._model_keys:
            model = self.get_model(name)
            search_definition = model.space, model.initial_params, model.refit
            self._model_keys[name] = compute_model_key(self.get_fit_key(name), search_definition)
        return self._model_keys[name]

    def can_retrain(self, reference: ArtifactReference) -> bool:
        """Return whether the current code would store the same predictions under `reference`."""
        name = reference.model
        if name not in self:
            return False
        if reference.file != compute_trial_key(name, self.get_fit_key(name), reference.params):
            return False
        return reference.fallback is None or self.can_retrain(reference.fallback)

    def _find_missing_packages(self, name: str) -> list[str]:
        packages = self.get_model(name).estimator.required_packages
        return [package for package in packages if not find_version(package)]

    def _describe_dependencies(self, name: str) -> list[str]:
        """Return the versions of the model's optional packages, and the hash of its weights."""
        estimator = self.get_model(name).estimator
        dependencies = [find_version(package) for package in estimator.required_packages]
        directory = self._weights_directory
        if estimator.uses_pretrained_weights and directory is not None:
            if not directory.is_dir():
                raise FoldstackError(f"`weights_directory` is {directory}, which does not exist.")
            dependencies.append(hash_path(directory))
        return dependencies
