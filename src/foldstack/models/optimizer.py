"""AdamW on a flat parameter array, with optional whitening of each layer's gradient."""

from collections.abc import Callable, Sequence

import numpy as np

from foldstack.arrays import Array

FIRST_MOMENT_RATE = 0.1
MIN_SECOND_MOMENT_RATE = 0.05
EPSILON = 1e-8
# An inactive unit's moments would decay to subnormal numbers, on which arithmetic is very slow.
GRADIENT_OFFSET = 1e-15
# The running average covers about the last 1 / this value of the steps.
AVERAGING_ORDER = 4

COVARIANCE_RATE = 0.1
COVARIANCE_INTERVAL = 4
# An eigendecomposition takes as long as several steps.
DECOMPOSITION_INTERVAL = 50
WARM_UP_STEPS = (1, 8)
EIGENVALUE_OFFSET = 1e-3


class GradientWhitener:
    """Multiplies a weight matrix's gradient by the inverse root of its input's covariance.

    Correlated inputs slow Adam down, because it rescales each weight separately.
    """

    def __init__(self, input_count: int) -> None:
        self._covariance = np.zeros((input_count, input_count), np.float32)

    def update_statistics(self, inputs: Array, step_count: int) -> None:
        """Record a batch of `inputs`, of shape (row_count, input_count)."""
        is_warming_up = step_count <= max(WARM_UP_STEPS)
        if is_warming_up or step_count % COVARIANCE_INTERVAL == 0:
            rate = max(COVARIANCE_RATE, 1 / step_count)
            self._covariance += rate * (inputs.T @ inputs - self._covariance)
        if step_count in WARM_UP_STEPS or step_count % DECOMPOSITION_INTERVAL == 0:
            eigenvalues, eigenvectors = np.linalg.eigh(self._covariance)
            eigenvalues = np.maximum(eigenvalues, 0)
            relative_eigenvalues = eigenvalues / (eigenvalues.mean() + EPSILON) + EIGENVALUE_OFFSET
            self._inverse_root = eigenvectors / np.sqrt(relative_eigenvalues) @ eigenvectors.T

    def whiten_gradient(self, gradient: Array, norm: float) -> Array:
        """Return the whitened `gradient`, scaled to the Frobenius norm `norm`."""
        direction = self._inverse_root @ gradient
        return direction * (norm / (np.linalg.norm(direction) + EPSILON**2))


class Optimizer:
    """Updates `values` in place, and maintains their running average.

    Args:
        values: The flat float32 parameters.
        learning_rates: One for each parameter.
        weight_decays: One for each parameter.
        get_matrices: Returns the views of a flat array for the weight matrices to whiten.

    Attributes:
        average: The running average of `values`.
    """

    def __init__(
        self,
        values: Array,
        learning_rates: Array,
        weight_decays: Array,
        get_matrices: Callable[[Array], list[Array]],
    ):
        self.average = values.copy()
        self._values = values
        self._learning_rates = learning_rates
        self._decay_factors = 1 - learning_rates * weight_decays
        self._first_moment = np.zeros_like(values)
        self._second_moment = np.zeros_like(values)
        self._direction = np.zeros_like(values)
        self._moment_matrices = get_matrices(self._first_moment)
        self._direction_matrices = get_matrices(self._direction)
        self._whiteners = [GradientWhitener(len(matrix)) for matrix in self._moment_matrices]
        self._step_count = 0

    def apply_gradient(self, gradient: Array, layer_inputs: Sequence[Array]) -> None:
        """Take one step. `layer_inputs` are the batch's inputs to each layer."""
        self._step_count += 1
        gradient = gradient + GRADIENT_OFFSET
        self._first_moment += FIRST_MOMENT_RATE * (gradient - self._first_moment)
        second_moment_rate = max(MIN_SECOND_MOMENT_RATE, 1 / self._step_count)
        self._second_moment += second_moment_rate * (np.square(gradient) - self._second_moment)
        np.divide(self._first_moment, np.sqrt(self._second_moment) + EPSILON, out=self._direction)
        for layer, whitener in enumerate(self._whiteners):
            whitener.update_statistics(layer_inputs[layer], self._step_count)
            direction = self._direction_matrices[layer]
            adam_norm = float(np.linalg.norm(direction))
            direction[:] = whitener.whiten_gradient(self._moment_matrices[layer], adam_norm)
        self._values *= self._decay_factors
        self._values -= self._learning_rates * self._direction
        averaging_rate = AVERAGING_ORDER / (self._step_count + AVERAGING_ORDER - 1)
        self.average += averaging_rate * (self._values - self.average)
