"""The base class of estimators that run on PyTorch."""

import threading
from abc import abstractmethod
from contextlib import nullcontext
from typing import Any, Self

import numpy as np

from foldstack.arrays import Array
from foldstack.config import Device
from foldstack.exceptions import FoldstackError, describe_exception
from foldstack.models.context import FitContext
from foldstack.models.estimator import Estimator

# The libraries set PyTorch's global seed and thread count, and mutate a model while it predicts.
_torch_lock = threading.RLock()


class TorchEstimator(Estimator):
    """Adapts a library's scikit-learn estimator, which ignores sample weights.

    Attributes:
        model_: The fitted library estimator.
    """

    supports_sample_weight = False
    device_: Device

    def __getstate__(self) -> dict[str, Any]:
        """Serialize the model separately, so that it also loads on a machine without a GPU."""
        if "model_" not in vars(self):
            return vars(self)
        import torch

        # These classes put their libraries' versions in a saved model's manifest.
        library_classes = type(self.model_), torch.Tensor
        return vars(self) | {"model_": (library_classes, self._serialize_model())}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Load a model that was fitted on a GPU onto a GPU, if there is one."""
        vars(self).update(state)
        if "model_" in state:
            import torch

            if self.device_ == "cuda" and not torch.cuda.is_available():
                self.device_ = "cpu"
            self.model_ = self._deserialize_model(state["model_"][1])

    def fit(self, X: Any, y: Array, sample_weight: Array | None, context: FitContext) -> Self:
        """See `Estimator.fit`."""
        self.target_ = context.target
        self.device_ = context.device
        self.categorical_count_ = context.categorical_count
        # A GPU fit is not deterministic, so the threads of a Dask worker may run several at once.
        with _torch_lock if context.device == "cpu" else nullcontext():
            try:
                self.model_ = self._fit_model(X, y, context)
            finally:
                self._release_gpu_memory()
        return self

    def predict(self, X: Any) -> Array:
        """See `Estimator.predict`."""
        is_classifier = self.target_.is_classification
        predict = self.model_.predict_proba if is_classifier else self.model_.predict
        with _torch_lock:
            try:
                predictions = predict(self._prepare_input(X))
            finally:
                self._release_gpu_memory()
        return self.target_.from_user_shape(np.asarray(predictions))

    def check_gpu_support(self) -> None:
        """See `Estimator.check_gpu_support`."""
        import torch

        try:  # `is_available` accepts a GPU whose architecture the build has no kernels for.
            torch.ones(1, device="cuda").sum().item()
        except torch.OutOfMemoryError:
            raise
        except (RuntimeError, AssertionError) as error:
            raise FoldstackError(
                f"PyTorch {torch.__version__} cannot use this GPU. Install a build for it and its "
                f"CUDA driver. {describe_exception(error)}"
            ) from None

    @abstractmethod
    def _fit_model(self, X: Array, y: Array, context: FitContext) -> Any:
        """Return the library's fitted estimator."""

    @abstractmethod
    def _serialize_model(self) -> bytes:
        """Return `model_`, with its weights."""

    @abstractmethod
    def _deserialize_model(self, content: bytes) -> Any:
        """Return the model in `content`, on `device_`."""

    def _prepare_input(self, X: Array) -> Any:
        return X

    def _release_gpu_memory(self) -> None:
        """Return PyTorch's cached blocks, which the GPU's other workers cannot allocate."""
        if self.device_ == "cuda":
            import torch

            torch.cuda.empty_cache()
