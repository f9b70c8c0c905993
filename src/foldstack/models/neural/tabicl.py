"""The `tabicl` model: TabICLv2 (Qu and others, 2026), which predicts in context, untrained."""

from __future__ import annotations

import pickle
import tempfile
from operator import itemgetter
from pathlib import Path
from typing import TYPE_CHECKING, Any

from foldstack.arrays import Array
from foldstack.exceptions import FoldstackError, describe_exception
from foldstack.models.context import DatasetStatistics, FitContext, Params
from foldstack.models.estimator import subsample_rows
from foldstack.models.model import Model, Resources
from foldstack.models.neural.base import TorchEstimator

if TYPE_CHECKING:
    from optuna import Trial

HUB_REPOSITORY = "jingang/TabICL"
CLASSIFIER_CHECKPOINT = "tabicl-classifier-v2-20260212.ckpt"
REGRESSOR_CHECKPOINT = "tabicl-regressor-v2-20260212.ckpt"
# Attention takes quadratic time in the row count.
MAX_CONTEXT_ROWS = {"cpu": 10_000, "cuda": 50_000}
# It was pretrained on up to 100 columns and 10 classes. Above 10, it runs once per class group.
MAX_COLUMN_COUNT = 300
MAX_CLASS_COUNT = 10
MEMBER_COUNTS = {"cpu": 2, "cuda": 8}
ENCODINGS = ["native", "engineered"]
GPU_SPEEDUP = 300
FIT_OVERHEAD_SECONDS = 2.0


class TabICLEstimator(TorchEstimator):
    """The tabicl package's estimator. Its `params` are those of the library's constructor."""

    required_packages = ("tabicl", "torch")
    uses_pretrained_weights = True

    def _serialize_model(self) -> bytes:
        """The library's plain pickle omits the weights, and downloads them when it is loaded."""
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory, "model")
            self.model_.save(path, save_model_weights=True)
            return path.read_bytes()

    def _deserialize_model(self, content: bytes) -> Any:
        return pickle.loads(content)

    def _fit_model(self, X: Array, y: Array, context: FitContext) -> Any:
        from tabicl import TabICLClassifier, TabICLRegressor

        is_classifier = context.target.is_classification
        checkpoint_name = CLASSIFIER_CHECKPOINT if is_classifier else REGRESSOR_CHECKPOINT
        params = dict(self.params)
        params.pop("encoding", None)
        X, y, _ = subsample_rows(X, y, None, params.pop("max_rows"), context)
        params |= {
            "model_path": _find_checkpoint(checkpoint_name, context.weights_directory),
            "allow_auto_download": False,
            # None selects the GPU if there is one, here and wherever the model is loaded.
            "device": None if context.device == "cuda" else "cpu",
            "random_state": context.seed,
            "n_jobs": context.thread_count,
        }
        return (TabICLClassifier if is_classifier else TabICLRegressor)(**params).fit(X, y)


def _find_checkpoint(file_name: str, weights_directory: Path | None) -> Path:
    """Return the checkpoint in `weights_directory`, or else in the Hugging Face cache."""
    if weights_directory is not None:
        if not (weights_directory / file_name).is_file():
            raise FoldstackError(
                f"`weights_directory` {weights_directory} has no {file_name}. Download it from "
                f"{HUB_REPOSITORY} on Hugging Face."
            )
        return weights_directory / file_name
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(HUB_REPOSITORY, file_name))
    except OSError as error:
        raise FoldstackError(
            f"Cannot download {file_name} from {HUB_REPOSITORY} on Hugging Face. Set "
            f"`weights_directory` to a directory that contains it. {describe_exception(error)}"
        ) from None


def _estimate_fit_seconds(statistics: DatasetStatistics) -> float:
    context_count = min(statistics.row_count, MAX_CONTEXT_ROWS[statistics.device])
    # The validation rows and the test rows each take one pass over the context.
    row_count = 2 * context_count + statistics.prediction_row_count
    row_seconds = 2e-3 + statistics.column_count * 1e-4 + context_count * 8e-7
    seconds = MEMBER_COUNTS[statistics.device] * row_count * row_seconds
    return FIT_OVERHEAD_SECONDS + seconds / (GPU_SPEEDUP if statistics.device == "cuda" else 1)


def _describe_exceeded_limit(statistics: DatasetStatistics) -> str | None:
    if statistics.column_count > MAX_COLUMN_COUNT:
        return f"more than {MAX_COLUMN_COUNT} columns"
    if statistics.target_count == 1 and statistics.tree_count > MAX_CLASS_COUNT:
        return f"more than {MAX_CLASS_COUNT} classes"
    max_row_count = MAX_CONTEXT_ROWS[statistics.device]
    if statistics.row_count > max_row_count:
        return f"more than {max_row_count:,} training rows, of which it takes a sample"
    return None


def _get_budget_params(statistics: DatasetStatistics) -> Params:
    return {
        "n_estimators": MEMBER_COUNTS[statistics.device],
        "max_rows": MAX_CONTEXT_ROWS[statistics.device],
    }


def _get_initial_params(statistics: DatasetStatistics) -> list[Params]:
    default = _get_budget_params(statistics) | {"outlier_threshold": 4.0}
    return [default | {"encoding": encoding} for encoding in ENCODINGS]


def _suggest_params(trial: Trial, statistics: DatasetStatistics) -> Params:
    return _get_budget_params(statistics) | {
        "encoding": trial.suggest_categorical("encoding", ENCODINGS),
        "outlier_threshold": trial.suggest_float("outlier_threshold", 3, 12, log=True),
    }


TABICL_MODEL = Model(
    "tabicl",
    TabICLEstimator(),
    space=_suggest_params,
    encoding=itemgetter("encoding"),
    trials=2,
    # All rows are a better context than a fold's, and a saved member has one copy of the weights.
    refit=True,
    initial_params=_get_initial_params,
    resources=Resources(
        _estimate_fit_seconds,
        budget_fraction=0.3,
        max_timed_trials=4,
        is_primary=True,
        uses_gpu=True,
        describe_exceeded_limit=_describe_exceeded_limit,
    ),
)
