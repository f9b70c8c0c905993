"""The loss, link and derivatives of every target type are mutually consistent."""

import numpy as np
import pytest

from foldstack.data.target import (
    RegressionTarget,
    create_classification_target,
    create_multi_target,
)

ROW_COUNT = 50
INPUT_COUNT = 3
BINARY_TARGETS = [create_classification_target(name, ("0", "1")) for name in "ab"]
TARGETS = [
    RegressionTarget("y"),
    BINARY_TARGETS[0],
    create_classification_target("y", ("a", "b", "c")),
    create_multi_target(BINARY_TARGETS),
    create_multi_target([RegressionTarget("a"), RegressionTarget("b")]),
]
parametrize_targets = pytest.mark.parametrize("target", TARGETS, ids=lambda target: target.kind)


def make_inputs(target):
    """Return link-scale inputs of shape (INPUT_COUNT, ROW_COUNT, score_count), and labels."""
    generator = np.random.default_rng(0)
    inputs = generator.normal(size=(INPUT_COUNT, ROW_COUNT, target.score_count))
    component_count = len(target.components)
    shape = (ROW_COUNT, component_count) if component_count > 1 else ROW_COUNT
    if target.is_classification:
        return inputs, generator.integers(len(target.components[0].classes), size=shape)
    return inputs, generator.normal(size=shape)


@parametrize_targets
def test_derivatives_equal_finite_differences(target):
    inputs, y = make_inputs(target)
    sample_weight = np.random.default_rng(1).uniform(0.5, 2, ROW_COUNT)
    coefficients = np.array([0.3, 0.2, 0.1])
    steps = 1e-5 * np.eye(INPUT_COUNT)

    def predict_rows(point):
        return target.apply_inverse_link(np.tensordot(point, inputs, 1))

    def compute_total_loss(point):
        # The derivatives are those of half the squared error.
        scale = sample_weight.sum() * (1 if target.is_classification else 0.5)
        return scale * target.compute_loss(predict_rows(point), y, sample_weight)

    def compute_derivatives(point):
        return target.compute_gradient_and_hessian(inputs, predict_rows(point), y, sample_weight)

    def estimate_derivative(function):
        differences = [
            function(coefficients + step) - function(coefficients - step) for step in steps
        ]
        return np.array(differences) / 2e-5

    gradient, hessian = compute_derivatives(coefficients)
    np.testing.assert_allclose(gradient, estimate_derivative(compute_total_loss), rtol=1e-3)
    expected_hessian = estimate_derivative(lambda point: compute_derivatives(point)[0])
    np.testing.assert_allclose(hessian, expected_hessian, rtol=1e-3)


@parametrize_targets
def test_conversions_round_trip(target):
    predictions = target.apply_inverse_link(make_inputs(target)[0][0])
    assert predictions.shape == (ROW_COUNT, target.output_count)
    for restored in (
        target.apply_inverse_link(target.apply_link(predictions[None])[0]),
        target.from_user_shape(target.to_user_shape(predictions)),
        target.join_predictions(target.split_predictions(predictions)),
    ):
        np.testing.assert_allclose(restored, predictions, atol=1e-5)


@parametrize_targets
def test_loss_of_a_blend_is_computed_from_the_blended_loss_inputs(target):
    inputs, y = make_inputs(target)
    members = np.array([target.apply_inverse_link(scores) for scores in inputs])
    loss_inputs = np.array([target.compute_loss_inputs(member, y) for member in members])
    assert target.compute_sample_losses(loss_inputs).shape == (INPUT_COUNT, ROW_COUNT)
    blended_loss = target.compute_sample_losses(loss_inputs.mean(axis=0)).mean()
    assert blended_loss == pytest.approx(target.compute_loss(members.mean(axis=0), y, None))


@parametrize_targets
def test_vote_equals_a_correct_majority(target):
    inputs, y = make_inputs(target)
    exact_predictions = target.encode_as_predictions(y)
    assert target.compute_loss(exact_predictions, y, None) == pytest.approx(0, abs=1e-5)
    votes = target.combine_votes(
        np.array([exact_predictions, exact_predictions, target.apply_inverse_link(inputs[0])])
    )
    np.testing.assert_allclose(
        votes, exact_predictions, atol=0.49 if target.is_classification else 0
    )
