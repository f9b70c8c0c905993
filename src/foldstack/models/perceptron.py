"""A perceptron in NumPy: gated inputs and periodic embeddings, then ReLU layers with dropout."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from foldstack.arrays import Array
from foldstack.models.optimizer import Optimizer

# These parameters learn this many times faster than the weights.
GATE_LEARNING_RATE_FACTOR = 6
FREQUENCY_LEARNING_RATE_FACTOR = 3
# Sampling dropout masks for each batch would cost more than the layers, so each is a slice of
# a table with this many rows.
DROPOUT_TABLE_ROWS = 2048
INITIAL_BIAS_SCALE = 0.3
# An embedding is a linear map from this many cosines of a number to `EMBEDDING_SIZE` values.
FREQUENCY_COUNT = 8
EMBEDDING_SIZE = 3
INITIAL_PROJECTION_SCALE = 0.1


@dataclass(frozen=True)
class Parameters:
    """Views of one flat array, and the indices of the input columns that have an embedding.

    Attributes:
        gates: Shape (input_count,).
        frequencies: Shape (embedded_count, 1, FREQUENCY_COUNT), like `phases`.
        projections: Shape (embedded_count, FREQUENCY_COUNT, EMBEDDING_SIZE).
        weights: One matrix for each layer, like `biases`.
    """

    embedded_indices: Array
    gates: Array
    frequencies: Array
    phases: Array
    projections: Array
    weights: list[Array]
    biases: list[Array]


@dataclass(frozen=True)
class _EmbeddedBatch:
    """The first layer's input, and the intermediates that the backward pass needs."""

    layer_input: Array
    numbers: Array
    angles: Array
    cosines: Array


def compute_scores(parameters: Parameters, X: Array) -> Array:
    """Return the output layer's values, of shape (row_count, score_count), without dropout."""
    activations = _embed_batch(parameters, X).layer_input
    for weights, biases in zip(parameters.weights[:-1], parameters.biases[:-1], strict=True):
        activations = activations @ weights + biases
        activations *= activations > 0  # Twice as fast as `np.maximum`.
    return activations @ parameters.weights[-1] + parameters.biases[-1]


def _embed_batch(parameters: Parameters, X: Array) -> _EmbeddedBatch:
    numbers = X.T[parameters.embedded_indices, :, None]
    angles = numbers * parameters.frequencies + parameters.phases
    cosines = np.cos(angles)
    embeddings = (cosines @ parameters.projections).swapaxes(0, 1).reshape(len(X), -1)
    return _EmbeddedBatch(np.hstack([X * parameters.gates, embeddings]), numbers, angles, cosines)


class PerceptronTrainer:
    """Computes the gradients of a perceptron, and passes them to its optimizer.

    All parameters are views of one flat array, so an update is a few array operations.

    Args:
        layer_sizes: The input count, the size of each hidden layer, and the score count.
        output_bias: The initial scores.
        learning_rate: The step size of the weights.
        dropout: The probability that a hidden unit is set to 0.
        weight_decay: The decoupled decay of the weights.
        gate_l1_penalty: Drives the gates of uninformative inputs to 0.
        generator: Initializes the parameters and samples the dropout masks.
        embedded_indices: The input columns that also get a periodic embedding.
        frequency_scale: The standard deviation of the embeddings' initial frequencies.
        whitens_gradients: See `GradientWhitener`.

    Attributes:
        averaged_parameters: A running average of the parameters, for prediction.
    """

    def __init__(
        self,
        *,
        layer_sizes: list[int],
        output_bias: Array,
        learning_rate: float,
        dropout: float,
        weight_decay: float,
        gate_l1_penalty: float,
        generator: np.random.Generator,
        embedded_indices: Array,
        frequency_scale: float,
        whitens_gradients: bool,
    ):
        self._embedded_indices = embedded_indices
        self._shapes = _list_shapes(layer_sizes, len(embedded_indices))
        self._generator = generator
        self._gate_l1_penalty = gate_l1_penalty
        self._values = self._allocate_array()
        self._gradient = self._allocate_array()
        self._parameters = self._create_views(self._values)
        self._gradients = self._create_views(self._gradient)
        self._initialize_parameters(output_bias, frequency_scale)
        self._optimizer = self._create_optimizer(learning_rate, weight_decay, whitens_gradients)
        self.averaged_parameters = self._create_views(self._optimizer.average)
        self._dropout_masks = None
        if dropout > 0:
            is_kept = generator.random((DROPOUT_TABLE_ROWS, layer_sizes[1]), np.float32) >= dropout
            self._dropout_masks = is_kept / np.float32(1 - dropout)

    def forward(self, X: Array) -> Array:
        """Return the scores with dropout, and cache the activations for `backward`."""
        parameters = self._parameters
        self._X = X
        self._batch = _embed_batch(parameters, X)
        self._layer_inputs = [self._batch.layer_input]
        self._derivatives = []
        for weights, biases in zip(parameters.weights[:-1], parameters.biases[:-1], strict=True):
            activations = self._layer_inputs[-1] @ weights
            activations += biases
            derivatives = (activations > 0).astype(np.float32)
            if self._dropout_masks is not None:
                mask_start = self._generator.integers(DROPOUT_TABLE_ROWS - len(X))
                derivatives *= self._dropout_masks[mask_start : mask_start + len(X)]
            activations *= derivatives
            self._layer_inputs.append(activations)
            self._derivatives.append(derivatives)
        return self._layer_inputs[-1] @ parameters.weights[-1] + parameters.biases[-1]

    def backward(self, errors: Array) -> None:
        """Compute the gradients from `errors`, the loss's derivative in the last scores."""
        parameters, gradients = self._parameters, self._gradients
        for layer in reversed(range(len(self._layer_inputs))):
            np.matmul(self._layer_inputs[layer].T, errors, out=gradients.weights[layer])
            errors.sum(axis=0, out=gradients.biases[layer])
            errors = errors @ parameters.weights[layer].T
            if layer > 0:
                errors *= self._derivatives[layer - 1]
        input_count = len(parameters.gates)
        penalty_gradient = self._gate_l1_penalty * np.sign(parameters.gates)
        gradients.gates[:] = (errors[:, :input_count] * self._X).sum(axis=0) + penalty_gradient
        if len(self._embedded_indices):
            self._compute_embedding_gradients(errors[:, input_count:])

    def update_parameters(self) -> None:
        """Apply the gradients of the last `backward` call."""
        self._optimizer.apply_gradient(self._gradient, self._layer_inputs)

    def _compute_embedding_gradients(self, errors: Array) -> None:
        batch, gradients = self._batch, self._gradients
        column_errors = errors.reshape(len(errors), -1, EMBEDDING_SIZE).swapaxes(0, 1).copy()
        gradients.projections[:] = batch.cosines.mT @ column_errors
        angle_errors = column_errors @ -self._parameters.projections.mT
        angle_errors *= np.sin(batch.angles)
        gradients.frequencies[:] = batch.numbers.mT @ angle_errors
        gradients.phases[:] = np.ones_like(batch.numbers).mT @ angle_errors  # Faster than `sum`.

    def _initialize_parameters(self, output_bias: Array, frequency_scale: float) -> None:
        """The output weights stay 0, so the first prediction is the mean target."""
        parameters, generator = self._parameters, self._generator
        parameters.gates[:] = 1
        parameters.frequencies[:] = generator.normal(0, frequency_scale, parameters.phases.shape)
        parameters.phases[:] = generator.uniform(-np.pi, np.pi, parameters.phases.shape)
        projection_shape = parameters.projections.shape
        parameters.projections[:] = generator.normal(0, INITIAL_PROJECTION_SCALE, projection_shape)
        parameters.biases[-1][:] = output_bias
        for weights, biases in zip(parameters.weights[:-1], parameters.biases[:-1], strict=True):
            weights[:] = generator.normal(0, len(weights) ** -0.5, weights.shape)
            biases[:] = generator.normal(0, INITIAL_BIAS_SCALE, biases.shape)

    def _create_optimizer(
        self, learning_rate: float, weight_decay: float, whitens_gradients: bool
    ) -> Optimizer:
        learning_rates = self._allocate_array() + np.float32(learning_rate)
        rate_views = self._create_views(learning_rates)
        rate_views.gates[:] *= GATE_LEARNING_RATE_FACTOR
        rate_views.frequencies[:] *= FREQUENCY_LEARNING_RATE_FACTOR
        weight_decays = self._allocate_array()
        decay_views = self._create_views(weight_decays)
        for weights in (decay_views.projections, *decay_views.weights):
            weights[:] = weight_decay

        def get_whitened_matrices(flat_array: Array) -> list[Array]:
            return self._create_views(flat_array).weights[:-1] if whitens_gradients else []

        return Optimizer(self._values, learning_rates, weight_decays, get_whitened_matrices)

    def _allocate_array(self) -> Array:
        return np.zeros(sum(np.prod(shape) for shape in self._shapes), np.float32)

    def _create_views(self, flat_array: Array) -> Parameters:
        end_offsets = np.cumsum([np.prod(shape) for shape in self._shapes])
        segments = np.split(flat_array, end_offsets[:-1])
        pairs = zip(segments, self._shapes, strict=True)
        views = [segment.reshape(shape) for segment, shape in pairs]
        gates, frequencies, phases, projections, *layers = views
        return Parameters(
            self._embedded_indices,
            gates,
            frequencies,
            phases,
            projections,
            weights=layers[::2],
            biases=layers[1::2],
        )


def _list_shapes(layer_sizes: list[int], embedded_count: int) -> list[tuple[int, ...]]:
    """Return the shape of each parameter array, in the order of `_create_views`."""
    input_count, *other_sizes = layer_sizes
    shapes: list[tuple[int, ...]] = [
        (input_count,),
        (embedded_count, 1, FREQUENCY_COUNT),
        (embedded_count, 1, FREQUENCY_COUNT),
        (embedded_count, FREQUENCY_COUNT, EMBEDDING_SIZE),
    ]
    first_input_size = input_count + embedded_count * EMBEDDING_SIZE
    for input_size, output_size in pairwise([first_input_size, *other_sizes]):
        shapes += [(input_size, output_size), (output_size,)]
    return shapes
