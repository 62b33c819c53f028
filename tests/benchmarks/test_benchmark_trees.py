import numpy as np
import pytest

from benchmarks import trees


def test_both_forests_are_checked_and_timed(capsys):
    assert trees.main(["--trees", "5", "--depth", "3", "--rows", "40", "--budget", "0", "--backends", "compute"]) == 0
    assert capsys.readouterr().out.count("times as fast") == 2


def test_wrong_results_are_not_timed():
    labels, scores = np.array([1]), np.float32([[0.2, 0.7, 0.1]])
    with pytest.raises(ArithmeticError, match="relative error"):
        trees.checked_error([labels, scores + 0.01], [labels, scores])
    with pytest.raises(ArithmeticError, match="label"):
        trees.checked_error([labels - 1, scores], [labels, scores])
