import numpy as np
import pytest
from scipy.linalg import sqrtm

from foldstack.models.optimizer import GradientWhitener
from foldstack.models.perceptron import PerceptronTrainer, compute_scores

L1_PENALTY = 0.3
STEP_SIZE = 1e-3


@pytest.mark.parametrize("embedded_indices", [[], [0, 2]])
def test_gradient_equals_finite_differences(embedded_indices):
    generator = np.random.default_rng(0)
    trainer = PerceptronTrainer(
        layer_sizes=[3, 4, 4, 2],
        output_bias=np.zeros(2),
        learning_rate=0,
        dropout=0,
        weight_decay=0,
        gate_l1_penalty=L1_PENALTY,
        generator=generator,
        embedded_indices=np.array(embedded_indices, int),
        frequency_scale=1,
        whitens_gradients=False,
    )
    trainer._values[:] = generator.normal(size=len(trainer._values))
    X = generator.normal(size=(5, 3))
    y = generator.normal(size=(5, 2))
    trainer.backward(trainer.forward(X) - y)

    def compute_loss(offset):
        trainer._optimizer.average[:] = trainer._values + offset
        parameters = trainer.averaged_parameters
        squared_error = np.square(compute_scores(parameters, X) - y).sum() / 2
        return squared_error + L1_PENALTY * np.abs(parameters.gates).sum()

    offsets = np.eye(len(trainer._values)) * STEP_SIZE
    expected = [
        (compute_loss(offset) - compute_loss(-offset)) / (2 * STEP_SIZE) for offset in offsets
    ]
    np.testing.assert_allclose(trainer._gradient, expected, rtol=0.01, atol=0.01)


def test_whitened_gradient_is_proportional_to_the_inverse_covariance_root():
    generator = np.random.default_rng(0)
    inputs = generator.normal(size=(200, 3)) @ [[2, 1, 0], [0, 1, 0], [0, 1, 1]]
    gradient = generator.normal(size=(3, 2))
    whitener = GradientWhitener(3)
    whitener.update_statistics(inputs, step_count=1)
    expected = np.linalg.solve(sqrtm(inputs.T @ inputs), gradient)
    actual = whitener.whiten_gradient(gradient, norm=np.linalg.norm(expected))
    np.testing.assert_allclose(actual, expected, atol=0.01 * np.abs(expected).max())
