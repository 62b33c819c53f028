"""The cases of ONNX's node suite that fail, on both paths: the error, the reason, and the cases' names."""

EXPECTED_FAILURES = [
    (
        AssertionError,
        "the expected values are draws from NumPy's generator, which the specification does not prescribe",
        """bernoulli bernoulli_expanded bernoulli_double bernoulli_double_expanded
        bernoulli_seed bernoulli_seed_expanded
        training_dropout training_dropout_mask training_dropout_default training_dropout_default_mask""",
    ),
    (
        AssertionError,
        "the expected values hold a rounding error of 1.9e-7 where the exact result, and ours, is 0",
        "dft_inverse dft_inverse_opset19",
    ),
    (
        AssertionError,
        "the case counts the overhang of ceil_mode as padding, and we, like onnxruntime, do not",
        "averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True",
    ),
    (
        AssertionError,
        "these older expansions take the log of a sum that has rounded to 1; ONNX's reference fails them too",
        " ".join(
            f"logsoftmax_small_log_probability_float{bits}_axis_{axis}_expanded{version}"
            for bits in (32, 64)
            for axis in (0, 1, -1)
            for version in ("", "_ver18")
        ),
    ),
]
