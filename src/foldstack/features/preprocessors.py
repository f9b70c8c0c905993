"""The preprocessors by name. A model's `encoding` is one of these names."""

from typing import Any

from foldstack.exceptions import build_unknown_name_error
from foldstack.features import matrices
from foldstack.features.base import Preprocessor
from foldstack.features.column_encoder import count_one_hot_levels
from foldstack.features.embedding import EmbeddingPreprocessor, EngineeredEmbeddingPreprocessor
from foldstack.features.forecasting import CalendarPreprocessor
from foldstack.features.frame import FramePreprocessor
from foldstack.features.text import TextPreprocessor

__all__ = [
    "PREPROCESSOR_NAMES",
    "Preprocessor",
    "count_one_hot_levels",
    "create_preprocessor",
    "get_matrix_byte_count",
]

_PREPROCESSOR_TYPES: dict[str, type[Preprocessor]] = {
    "scaled": matrices.ScaledPreprocessor,
    "dense": matrices.DensePreprocessor,
    "smooth": matrices.SmoothPreprocessor,
    "splines": matrices.SplinePreprocessor,
    "native": matrices.NativePreprocessor,
    "codes": matrices.CodePreprocessor,
    "engineered": matrices.EngineeredPreprocessor,
    "embedding": EmbeddingPreprocessor,
    "engineered_embedding": EngineeredEmbeddingPreprocessor,
    "none": matrices.ConstantPreprocessor,
    "frame": FramePreprocessor,
    "text": TextPreprocessor,
    "calendar": CalendarPreprocessor,
}
PREPROCESSOR_NAMES = tuple(_PREPROCESSOR_TYPES)


def create_preprocessor(name: str) -> Preprocessor:
    """Return an unfitted preprocessor.

    Raises:
        FoldstackError: `name` is not in `PREPROCESSOR_NAMES`.
    """
    if name not in _PREPROCESSOR_TYPES:
        raise build_unknown_name_error("encoding", name, PREPROCESSOR_NAMES)
    return _PREPROCESSOR_TYPES[name]()


def get_matrix_byte_count(matrix: Any) -> int:
    """Return the memory size of a preprocessor's output: an array, CSR matrix or DataFrame."""
    if hasattr(matrix, "iloc"):
        return int(matrix.memory_usage().sum())
    if hasattr(matrix, "indptr"):
        return matrix.data.nbytes + matrix.indices.nbytes + matrix.indptr.nbytes
    return matrix.nbytes
