"""The cases of ONNX's node suite that fail, on both paths: the error, the reason, and the cases' names."""

from texelrt import LimitError, UnsupportedError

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
        "doubles are computed as float32, in which the input is -1",
        "log1p_near_negative_one_float64",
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
    (
        UnsupportedError,
        "the GPU holds 32 of a value's 64 bits",
        "bitcast_float64_to_int64 bitcast_int64_to_float64",
    ),
    (
        LimitError,
        "the expansion computes with 2^31 as an int64, which has 32 bits on the GPU",
        "unpack_uint32_axis_expanded",
    ),
    (
        UnsupportedError,
        "ImageDecoder is not implemented: decoding files is no work for a shader",
        """image_decoder_decode_bmp_rgb image_decoder_decode_jpeg2k_rgb image_decoder_decode_jpeg_bgr
        image_decoder_decode_jpeg_grayscale image_decoder_decode_jpeg_rgb image_decoder_decode_png_rgb
        image_decoder_decode_pnm_rgb image_decoder_decode_tiff_rgb image_decoder_decode_webp_rgb""",
    ),
    (
        UnsupportedError,
        "RegexFullMatch is not implemented: it needs RE2, and Python's patterns differ and can take exponential time",
        "regex_full_match_basic regex_full_match_email_domain regex_full_match_empty",
    ),
    (
        UnsupportedError,
        "the label encoders of ai.onnx.ml are not implemented",
        """ai_onnx_ml_label_encoder_string_int ai_onnx_ml_label_encoder_string_int_no_default
        ai_onnx_ml_label_encoder_tensor_mapping ai_onnx_ml_label_encoder_tensor_value_only_mapping""",
    ),
]
