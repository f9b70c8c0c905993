"""Load a competition's features.py and models.py."""

import __future__

import importlib
import logging
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from foldstack.evaluation.metrics import Metric
from foldstack.exceptions import FoldstackError, wrap_user_errors
from foldstack.models.model import Model
from foldstack.storage.hashing import compute_digest
from foldstack.storage.libraries import get_module_file, is_library_file

logger = logging.getLogger(__name__)

MODULE_NAMES = ("features", "models")
# Each field of `UserCode`, with the module and the name that define it.
FIELD_SOURCES = {
    "features": ("features", "features"),
    "fold_features": ("features", "FOLD_FEATURES"),
    "feature_groups": ("features", "FEATURE_GROUPS"),
    "models": ("models", "MODELS"),
    "level2": ("models", "LEVEL2"),
    "adjust": ("models", "adjust"),
    "metric": ("models", "METRIC"),
}


@dataclass(frozen=True)
class UserCode:
    """The functions and objects that a user supplies.

    Attributes:
        features: Adds label-free features to the train, extra and test rows.
        fold_features: A transformer that is fitted on each split's training rows.
        feature_groups: Named functions or transformers among which a model can choose.
        models: Models to train in addition to the built-in ones.
        level2: The meta-learner.
        adjust: The post-processing function.
        metric: A custom metric.
        modules: The user's modules, which must be serialized by value.

    Raises:
        FoldstackError: If a field has the wrong type.
    """

    features: Callable[..., Any] | None = None
    fold_features: Any = None
    feature_groups: Mapping[str, Any] = field(default_factory=dict)
    models: Sequence[Model] = ()
    level2: Model | None = None
    adjust: Callable[..., Any] | None = None
    metric: Metric | None = None
    modules: Sequence[ModuleType] = field(default=(), repr=False)

    def __post_init__(self) -> None:
        if self.fold_features is not None and not _is_estimator(self.fold_features):
            raise FoldstackError(
                "FOLD_FEATURES must be a transformer; chain several in a Pipeline."
            )
        _validate_feature_groups(self.feature_groups)
        is_model = isinstance(self.level2, Model) and _is_estimator(self.level2.estimator)
        if self.level2 is not None and not is_model:
            raise FoldstackError(
                'LEVEL2 must be a Model with an estimator: Model("name", Ridge()).'
            )
        if not isinstance(self.metric, Metric | None):
            raise FoldstackError(
                'METRIC must be a Metric, such as Metric("name", function, "number", False).'
            )

    def compute_hashes(self) -> dict[str, str]:
        """Return a digest of what each module defines, under the keys "features" and "models"."""
        values: dict[str, list[object]] = {module_name: [] for module_name in MODULE_NAMES}
        for field_name, (module_name, _) in FIELD_SOURCES.items():
            values[module_name].append(getattr(self, field_name))
        return {module_name: compute_digest(items) for module_name, items in values.items()}


def load_user_code(directories: Sequence[Path]) -> UserCode:
    """Execute features.py and models.py, each from the first of `directories` that has it.

    The modules and their helpers are then removed from `sys.modules`, so that an edited file, or
    a second competition in the same process, never gets the earlier code.

    Raises:
        FoldstackError: If a file raises an exception or defines a value of the wrong type.
    """
    with _isolate_imports(directories) as user_modules:
        modules = {name: _execute_module(name, directories) for name in MODULE_NAMES}
    values = {
        field_name: getattr(modules[module_name], attribute_name)
        for field_name, (module_name, attribute_name) in FIELD_SOURCES.items()
        if hasattr(modules[module_name], attribute_name)
    }
    return UserCode(**values, modules=user_modules)


def _is_estimator(value: object) -> bool:
    return hasattr(value, "fit") and not isinstance(value, type)


def _validate_feature_groups(feature_groups: object) -> None:
    if not isinstance(feature_groups, Mapping):
        raise FoldstackError('FEATURE_GROUPS must be a dict, such as {"ratios": add_ratios}.')
    for name, group in feature_groups.items():
        is_function = callable(group) and not isinstance(group, type)
        if not isinstance(name, str) or not (is_function or _is_estimator(group)):
            raise FoldstackError(
                f"FEATURE_GROUPS[{name!r}] must have a string as its key, and a function or a "
                "transformer object as its value."
            )


def _execute_module(name: str, directories: Sequence[Path]) -> ModuleType | None:
    candidate_paths = dict.fromkeys(directory / f"{name}.py" for directory in directories)
    paths = [path for path in candidate_paths if path.is_file()]
    if not paths:
        return None
    for replaced_path in paths[1:]:
        if replaced_path.read_bytes() == paths[0].read_bytes():
            continue
        logger.info(
            "%s replaces the base's %s, whose definitions are not used. To extend that file, "
            "import from it or start from a copy.",
            paths[0],
            replaced_path,
        )
    module = sys.modules[name] = ModuleType(name)
    module.__file__ = str(paths[0])
    with wrap_user_errors(f"Loading {paths[0].name}"):
        exec(compile_user_file(paths[0]), vars(module))
    return module


def compile_user_file(path: Path) -> CodeType:
    """Compile with annotations as strings.

    scikit-learn and cloudpickle evaluate annotations, which fails for a name that is imported
    only under `TYPE_CHECKING`.
    """
    return compile(path.read_bytes(), path, "exec", __future__.annotations.compiler_flag)


class _UserModuleLoader(SourceFileLoader):
    """Compiles a helper module like the two main files, and neither reads nor writes a .pyc."""

    def get_code(self, fullname: str) -> CodeType:
        return compile_user_file(Path(self.path))


class _UserModuleFinder:
    """Assigns `_UserModuleLoader` to the source files in the competition's directories."""

    def __init__(self, directories: Sequence[Path]):
        self._directories = directories

    def is_user_file(self, module_name: str, file_name: str | None) -> bool:
        if file_name is None or not any(map(Path(file_name).is_relative_to, self._directories)):
            return False
        return not is_library_file(module_name, file_name)

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path, target)
        is_source = spec is not None and isinstance(spec.loader, SourceFileLoader)
        if spec is not None and is_source and self.is_user_file(name, spec.origin):
            spec.loader = _UserModuleLoader(name, str(spec.origin))
            return spec
        return None


@contextmanager
def _isolate_imports(directories: Sequence[Path]) -> Iterator[list[ModuleType]]:
    """Make `directories` importable. On exit, move their modules into the yielded list."""
    previous_modules = dict(sys.modules)
    previous_path = list(sys.path)
    finder = _UserModuleFinder(directories)
    user_modules: list[ModuleType] = []
    sys.path[:0] = map(str, directories)
    sys.meta_path.insert(sys.meta_path.index(PathFinder), finder)
    importlib.invalidate_caches()
    try:
        yield user_modules
    finally:
        user_module_names = [
            name
            for name, module in sys.modules.copy().items()
            if module is not previous_modules.get(name)
            and finder.is_user_file(name, get_module_file(module))
        ]
        sys.meta_path.remove(finder)
        sys.path[:] = previous_path
        for name in user_module_names:
            user_modules.append(sys.modules.pop(name))
            if name in previous_modules:
                sys.modules[name] = previous_modules[name]
