"""Make unseeded user code deterministic, so that its features keep their cache keys."""

import inspect
import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np


@contextmanager
def seed_global_generators(seed: int) -> Iterator[None]:
    """Seed the global generators of NumPy and `random`, and restore their states on exit."""
    numpy_state, python_state = np.random.get_state(), random.getstate()
    np.random.seed(seed)
    random.seed(seed)
    try:
        yield
    finally:
        np.random.set_state(numpy_state)
        random.setstate(python_state)


def clone_with_seed(transformer: Any, seed: int) -> Any:
    """Return an unfitted copy in which every unset `random_state`, at any depth, is `seed`."""
    from sklearn.base import clone
    from sklearn.model_selection import KFold
    from sklearn.preprocessing import TargetEncoder

    cloned = clone(transformer, safe=False)
    for component in _iterate_components(cloned, set()):
        attributes = vars(component)
        if "random_state" in attributes and attributes["random_state"] is None:
            attributes["random_state"] = seed
        # Its default folds use the global generator, which is unseeded in a joblib worker.
        if isinstance(component, TargetEncoder) and _has_unseeded_folds(attributes):
            component.cv = KFold(component.cv, shuffle=True, random_state=seed)
    return cloned


def _has_unseeded_folds(encoder_attributes: dict[str, Any]) -> bool:
    is_shuffled = encoder_attributes.get("shuffle") is not False
    is_seeded = isinstance(encoder_attributes.get("random_state"), int)
    return isinstance(encoder_attributes["cv"], int) and is_shuffled and not is_seeded


def _iterate_components(value: Any, visited_ids: set[int]) -> Iterator[Any]:
    """Yield `value` and the objects nested in its attributes, such as steps and CV splitters."""
    is_code = inspect.isclass(value) or inspect.ismodule(value) or inspect.isroutine(value)
    if is_code or id(value) in visited_ids:
        return
    visited_ids.add(id(value))
    if isinstance(value, dict):
        children = list(value.values())
    elif isinstance(value, list | tuple):
        children = list(value)
    elif hasattr(value, "__dict__"):
        children = list(vars(value).values())
        yield value
    else:
        return
    for child in children:
        yield from _iterate_components(child, visited_ids)
