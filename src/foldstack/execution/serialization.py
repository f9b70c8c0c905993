"""Pickle user code by value, for a process that has no copy of the user's files."""

import io
import marshal
import pickle
import sys
from collections.abc import Callable, Sequence
from types import CodeType, ModuleType
from typing import Any

import cloudpickle

from foldstack.exceptions import wrap_user_errors

PICKLE_PROTOCOL = 5  # The first with out-of-band buffers.


class _Pickler(cloudpickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, CodeType):  # cloudpickle drops the file name that tracebacks need.
            return marshal.loads, (marshal.dumps(value),)
        return super().reducer_override(value)


def serialize(
    value: object,
    user_modules: Sequence[ModuleType],
    buffer_callback: Callable[[pickle.PickleBuffer], None] | None = None,
) -> bytes:
    """Return a pickle of `value` that `pickle.loads` reads without importing `user_modules`.

    Args:
        value: The object to serialize.
        user_modules: The modules whose functions and classes are serialized by value.
        buffer_callback: Receives large arrays out of band, as in `pickle.dumps`.

    Raises:
        FoldstackError: If `value` contains an object that cannot be pickled.
    """
    # cloudpickle serializes by value any module that is absent from `sys.modules`.
    imported_names = {module.__name__ for module in user_modules} & sys.modules.keys()
    removed_modules = {name: sys.modules.pop(name) for name in imported_names}
    file = io.BytesIO()
    try:
        with wrap_user_errors("Serializing the models"):
            _Pickler(file, protocol=PICKLE_PROTOCOL, buffer_callback=buffer_callback).dump(value)
    finally:
        sys.modules.update(removed_modules)
    return file.getvalue()
