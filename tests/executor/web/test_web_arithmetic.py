"""The browser's compiler keeps the model's order of float arithmetic too."""

import pytest
from case_files import load
from harness import assert_same, reference
from rewritable import GRAPHS, rewritable_model


def assert_matches(browser, model, feeds):
    url = browser.export(model, shapes={name: array.shape for name, array in feeds.items()})
    (outputs,) = browser.run(url, feeds)
    for got, expected in zip(outputs.values(), reference(model, feeds), strict=True):
        assert_same(got.astype(expected.dtype), expected, rtol=1e-6, atol=0)


@pytest.mark.parametrize("number", [62, 63])
def test_case(browser, number):
    model, (feeds,) = load(number)
    assert_matches(browser, model, feeds)


@pytest.mark.parametrize("name", GRAPHS)
def test_the_order_is_the_models(browser, name):
    assert_matches(browser, *rewritable_model(name, "literals"))
