"""Pickle a fitted model with references into the user's source files, instead of bytecode.

A model that contains no bytecode loads on another Python version, such as a Kaggle notebook's.
"""

import inspect
import io
import pickle
from collections.abc import Iterator, Sequence
from functools import cached_property, reduce
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

import cloudpickle

from foldstack.pipeline.user_code import compile_user_file

PICKLE_PROTOCOL = 5

# A module's name, the code's qualified name, its first line, and its rank among equal ones.
CodeLocation = tuple[str, str, int, int]


class _UserModules:
    """Locates objects and code in the user's modules."""

    def __init__(self, modules: Sequence[ModuleType]):
        self.modules = {module.__name__: module for module in modules}

    @cached_property
    def code_objects(self) -> dict[CodeLocation, CodeType]:
        locations: dict[CodeLocation, CodeType] = {}
        for name, module in self.modules.items():
            if not (module.__file__ or "").endswith(".py"):
                continue
            for code in _walk_code(compile_user_file(Path(str(module.__file__)))):
                prefix = name, code.co_qualname, code.co_firstlineno
                rank = sum(location[:3] == prefix for location in locations)
                locations[*prefix, rank] = code
        return locations

    def find_attribute(self, module_name: str, qualified_name: str) -> Any:
        return reduce(getattr, qualified_name.split("."), self.modules[module_name])


class ModelPickler(cloudpickle.Pickler):
    """Records which libraries the pickle needs, and whether it had to store bytecode.

    Attributes:
        package_names: The top-level packages that define the pickled objects.
        has_bytecode: Whether code without a source file, as from a notebook cell, was stored.
    """

    def __init__(self, file: io.BytesIO, modules: Sequence[ModuleType]):
        super().__init__(file, protocol=PICKLE_PROTOCOL)
        self.package_names: set[str] = set()
        self.has_bytecode = False
        self._user_modules = _UserModules(modules)

    def persistent_id(self, value: Any) -> tuple[Any, ...] | None:
        """Return a reference for user code, or None to pickle `value` normally."""
        if isinstance(value, CodeType):
            return self._locate_code(value)
        if isinstance(value, ModuleType):
            is_user_module = value.__name__ in self._user_modules.modules
            return ("module", value.__name__) if is_user_module else None
        # A library's compiled functions, such as Arrow's reducers, are routines but not functions.
        if not (inspect.isclass(value) or inspect.isroutine(value)):
            return None
        module_name = getattr(value, "__module__", None) or ""
        if module_name not in self._user_modules.modules:
            self.package_names.add(module_name.partition(".")[0])
            return None
        if not (inspect.isclass(value) or inspect.isfunction(value)):
            return None
        try:
            defined_value = self._user_modules.find_attribute(module_name, value.__qualname__)
        except AttributeError:  # A lambda or a local definition.
            return None
        # A function that a worker returns is a copy.
        defined_code = getattr(defined_value, "__code__", None)
        is_copy = (
            inspect.isfunction(value) and value.__code__ == defined_code and not value.__closure__
        )
        if defined_value is value or is_copy:
            return "attribute", module_name, value.__qualname__
        return None

    def _locate_code(self, code: CodeType) -> tuple[Any, ...] | None:
        for location, source_code in self._user_modules.code_objects.items():
            if code == source_code:
                return "code", *location
        self.has_bytecode = True
        return None


class ModelUnpickler(pickle.Unpickler):
    """Resolves the references of `ModelPickler` in freshly loaded modules."""

    def __init__(self, content: bytes, modules: Sequence[ModuleType]):
        super().__init__(io.BytesIO(content))
        self._user_modules = _UserModules(modules)

    def persistent_load(self, reference: Any) -> Any:
        """Return the module, attribute or code object that `reference` names."""
        kind, *location = reference
        if kind == "module":
            return self._user_modules.modules[location[0]]
        if kind == "attribute":
            return self._user_modules.find_attribute(*location)
        return self._user_modules.code_objects[tuple(location)]


def _walk_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _walk_code(constant)
