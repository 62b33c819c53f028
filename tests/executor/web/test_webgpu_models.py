"""WebGL2's tests of values, on WebGPU. SwiftShader takes seconds to compile a product, so many are large."""

import numpy as np
import pytest
import test_web_arithmetic as arithmetic
import test_web_models as models
import test_web_player as player
from planning_tools import model_of
from recurrent_models import build, operands

from texelrt.models import fashion

test_every_type_comes_back_as_it_went_in = player.test_every_type_comes_back_as_it_went_in
test_values_out_of_range_are_errors_that_name_the_node = player.test_values_out_of_range_are_errors_that_name_the_node
test_random_numbers_differ_from_run_to_run = player.test_random_numbers_differ_from_run_to_run
test_the_largest_float_stays_finite_as_a_literal = player.test_the_largest_float_stays_finite_as_a_literal
test_nan_and_infinity_pass_through_functions = player.test_nan_and_infinity_pass_through_functions
test_it_runs_in_a_worker = player.test_it_runs_in_a_worker
test_case = arithmetic.test_case
test_the_order_is_the_models = arithmetic.test_the_order_is_the_models

test_the_trained_denoiser = models.test_the_trained_denoiser
test_published_models = models.test_published_models


@pytest.fixture(scope="module")
def backend():
    return "webgpu"


def test_a_long_chain_in_one_pass_is_not_one_expression(browser):
    body = " ".join(f"x{at + 1} = HardSigmoid<alpha = 0.99, beta = 0.001>(x{at})" for at in range(48))
    models.assert_matches(browser, *model_of(body, {"x0": np.float32([0.5])}, "x48"))


@pytest.mark.large
@pytest.mark.parametrize("read", [fashion.cnn_bytes, fashion.mlp_bytes])
def test_fashion_models(browser, read):
    player.test_fashion_models_match_for_each_set_of_shapes(browser, read)


@pytest.mark.large
def test_resnet18_with_seeded_weights(browser):
    models.test_resnet18_with_seeded_weights(browser)


@pytest.mark.large
def test_the_denoiser_with_seeded_weights(browser):
    models.test_the_denoiser_with_seeded_weights(browser)


@pytest.mark.large
@pytest.mark.parametrize("op_type", ["GRU", "LSTM"])
def test_a_long_recurrent_layer(browser, op_type):
    inputs = operands(op_type, 45, 2, 6, 2)
    models.assert_matches(browser, *build(op_type, inputs, constant=(1, 2, 3, 7), direction="bidirectional"))
