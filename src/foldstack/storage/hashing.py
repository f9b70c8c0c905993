"""Digests of data and of code, from which cache keys are built.

Code is hashed by its bytecode and by everything that it refers to. Hashing the source files would
be simpler, but a new comment or an edit to one model would then retrain every model, and code
defined in a notebook has no source file.
"""

import dis
import functools
import hashlib
import inspect
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, is_dataclass
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle
import numpy as np

from foldstack.storage.digests import hash_file, hash_path
from foldstack.storage.libraries import (
    get_library_fingerprint,
    get_library_versions,
    get_module_file,
    is_library_file,
    is_library_module,
)
from foldstack.storage.references import find_data_paths, find_imported_modules, hash_data_path

__all__ = ["compute_digest", "get_library_versions", "hash_file", "hash_path", "is_library_module"]

DIGEST_LENGTH = 16
# Python sets these class attributes; they do not affect behaviour.
IGNORED_CLASS_ATTRIBUTES = frozenset(
    {"__doc__", "__module__", "__firstlineno__", "__dict__", "__weakref__", "_abc_impl"}
    | {"__annotations__", "__annotations_cache__", "__annotate_func__"}
    | {"__slotnames__", "__dataclass_fields__"}
)

# Maps an object's identity to its visit order and the object, which keeps its `id` reserved.
VisitedObjects = dict[object, tuple[int, object]]


@dataclass(frozen=True)
class _SourceFile:
    """A user module that is imported at run time, so it must be hashed without executing it."""

    path: Path
    package_name: str


def compute_digest(*values: object) -> str:
    """Return 16 hexadecimal digits that identify `values`, which may be data or code.

    For code, the digest covers the globals, helper modules, data files and library versions that
    it refers to. Comments, docstrings and line numbers do not affect it.
    """
    hasher = hashlib.sha256()
    for token in _tokenize_value(values, {}):
        hasher.update(len(token).to_bytes(8) + token)
    return hasher.hexdigest()[:DIGEST_LENGTH]


def _tokenize_value(value: Any, visited: VisitedObjects) -> Iterator[bytes]:
    yield type(value).__name__.encode()
    if value is None or isinstance(value, int | float | str | bytes | np.generic):
        yield repr(value).encode()
    elif isinstance(value, np.ndarray) and value.dtype != object:
        yield f"{value.dtype.str}{value.shape}".encode()
        yield value.tobytes()
    elif isinstance(value, list | tuple | np.ndarray):
        yield str(len(value)).encode()
        for item in value:
            yield from _tokenize_value(item, visited)
    elif isinstance(value, Mapping):
        yield from _tokenize_value(sorted(value.items(), key=lambda item: repr(item[0])), visited)
    elif isinstance(value, set | frozenset):
        yield from _tokenize_value(sorted(value, key=repr), visited)
    elif isinstance(value, Path):
        yield hash_data_path(value).encode()
    else:
        identity = value if isinstance(value, _SourceFile) else id(value)
        if identity in visited:
            yield str(visited[identity][0]).encode()
        else:
            visited[identity] = (len(visited), value)
            yield from _tokenize_value(_get_hash_state(value), visited)


def _get_hash_state(value: Any) -> object:
    """Return the state that determines the behaviour of a function, class, module or instance."""
    if isinstance(value, CodeType):
        return _get_code_state(value)
    if isinstance(value, _SourceFile):
        return _get_source_file_state(value)
    if isinstance(value, ModuleType):
        return _get_module_state(value)
    if inspect.isclass(value):
        return _get_class_state(value)
    if inspect.isfunction(value):
        return _get_function_state(value)
    if isinstance(value, functools.partial):
        arguments = [value.args, value.keywords]
        return value.func, arguments, find_data_paths(arguments, [Path()])
    if isinstance(value, property):
        return value.fget, value.fset
    if isinstance(value, functools.cached_property):
        return value.func
    if hasattr(value, "__func__") or hasattr(value, "__wrapped__"):
        function = getattr(value, "__func__", None) or value.__wrapped__
        return function, getattr(value, "__self__", None)
    return _get_instance_state(value)


def _get_code_state(code: CodeType) -> object:
    instructions: list[tuple[str, object]] = []
    for instruction in dis.get_instructions(code):
        argument = instruction.argval
        if instruction.opcode in dis.hasconst:  # By value: a docstring shifts constants' indices.
            argument = code.co_consts[instruction.arg or 0]
        if instruction.opname == "STORE_NAME" and argument == "__firstlineno__":
            instructions.pop()  # A class body stores its line number.
        instructions.append((instruction.opname, argument))
    return instructions, code.co_varnames, code.co_exceptiontable


def _get_module_state(module: ModuleType) -> object:
    name, file_name = module.__name__, get_module_file(module)
    if name in sys.builtin_module_names or is_library_file(name, file_name):
        return name, get_library_fingerprint(name, file_name)
    members = {key: item for key, item in vars(module).items() if not key.startswith("__")}
    if file_name and not file_name.endswith(".py"):  # An extension module has no bytecode.
        return members, Path(file_name)
    directories = [Path(file_name or "").parent, Path()]
    return members, find_data_paths(members.values(), directories)


def _get_class_state(cls: type) -> object:
    methods = filter(inspect.isfunction, vars(cls).values())
    # A user's module can have the name of a library, so its methods' files are checked too.
    if is_library_module(cls.__module__) and not any(map(_is_in_user_file, methods)):
        return _get_library_reference(cls)
    members = {key: item for key, item in vars(cls).items() if key not in IGNORED_CLASS_ATTRIBUTES}
    return cls.__bases__, members, find_data_paths(members.values(), [Path()])


def _get_function_state(function: FunctionType) -> object:
    closure_values = []
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # The variable is not assigned yet.
            closure_values.append(cell.cell_contents)
    if is_library_module(function.__module__) and not _is_in_user_file(function):
        # A library's decorator or factory can capture the user's function and arguments.
        is_closure = "<locals>" in function.__qualname__
        return _get_library_reference(function), closure_values if is_closure else None
    code = function.__code__
    names = {name for nested_code in _list_code_objects(code) for name in nested_code.co_names}
    referenced_globals = {
        name: function.__globals__[name]
        for name in sorted(names & function.__globals__.keys())
        if not name.startswith("__")
    }
    defaults = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
    values = [*referenced_globals.values(), *closure_values, *defaults]
    references = _find_references(code, function.__module__ or "", values)
    return code, defaults, closure_values, referenced_globals, references


def _get_source_file_state(source_file: _SourceFile) -> object:
    try:
        code = compile(source_file.path.read_bytes(), source_file.path, "exec")
    except SyntaxError:  # The import reports it, if it is ever executed.
        return source_file.path
    return code, _find_references(code, source_file.package_name, [])


def _get_instance_state(value: Any) -> object:
    if type(value).__name__ in ("DataFrame", "Series"):  # By name, to avoid importing pandas.
        return value.to_csv()
    is_user_object = not is_library_module(type(value).__module__)
    is_estimator = hasattr(value, "get_params")
    if is_estimator or ((is_user_object or is_dataclass(value)) and hasattr(value, "__dict__")):
        params = value.get_params(deep=False) if is_estimator else {}
        attributes = getattr(value, "__dict__", {})
        paths = find_data_paths(attributes.values(), [Path()])
        if not is_user_object:  # A library's string parameters are mostly option names.
            paths = [path for path in paths if path.suffix]
        return type(value), params, attributes, paths
    module_name = getattr(value, "__module__", None)  # Set on compiled functions.
    try:
        return type(value), _get_module_fingerprint(module_name), cloudpickle.dumps(value)
    except TypeError:  # A lock or an open file has no value to hash.
        return None


def _find_references(code: CodeType, module_name: str, values: list[object]) -> object:
    """Return the data files that `code` or `values` name, and the modules that `code` imports."""
    directory = Path(code.co_filename).parent
    constants: list[object] = []
    module_specs: dict[str, ModuleSpec | None] = {}
    for nested_code in _list_code_objects(code):
        constants += nested_code.co_consts
        module_specs |= find_imported_modules(nested_code, module_name, directory)
    data_paths = find_data_paths([*constants, *values], [directory, Path()])
    return data_paths, {
        name: spec and _get_import_state(spec) for name, spec in module_specs.items()
    }


def _get_import_state(spec: ModuleSpec) -> object:
    directories = [Path(directory) for directory in spec.submodule_search_locations or ()]
    if not spec.has_location and not directories:  # A built-in or frozen module.
        return None
    file_name = spec.origin or str(directories[0] / "__init__.py")
    if is_library_file(spec.name, file_name):
        return get_library_fingerprint(spec.name, file_name)
    paths = [path for directory in directories for path in sorted(directory.rglob("*.py"))]
    return [
        _SourceFile(path, spec.name) if path.suffix == ".py" else path
        for path in paths or [Path(file_name)]
        if path.is_file()
    ]


def _list_code_objects(code: CodeType) -> list[CodeType]:
    """Return `code` and the code of every function, class and generator nested in it."""
    code_objects = [code]
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            code_objects += _list_code_objects(constant)
    return code_objects


def _is_in_user_file(function: FunctionType) -> bool:
    file_name = function.__globals__.get("__file__")
    module_name = function.__globals__.get("__name__", "")
    return bool(file_name) and not is_library_file(module_name, file_name)


def _get_library_reference(value: type | FunctionType) -> object:
    return value.__module__, value.__qualname__, _get_module_fingerprint(value.__module__)


def _get_module_fingerprint(module_name: str | None) -> list[str]:
    if not isinstance(module_name, str) or not is_library_module(module_name):
        return []
    return get_library_fingerprint(module_name, get_module_file(sys.modules.get(module_name)))
