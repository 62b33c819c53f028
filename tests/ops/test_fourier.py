"""Fourier transforms against NumPy in float64."""

import numpy as np
import pytest
from harness import BACKENDS, Session, assert_same, check_model, check_node, node_model, normal, reference

import texelrt


def parts(values):
    return np.stack([values.real, values.imag], -1).astype(np.float32)


def check_dft(x, length, expected, paths=("fragment",), **attributes):
    model, feeds = node_model("DFT", [x, np.array(length), np.array(0)], **attributes)
    check_model(model, feeds, [expected], rtol=0, atol=2e-6 * np.abs(expected).max(), paths=paths)


@pytest.mark.parametrize(
    ("samples", "length", "path"),
    [(9, 1, "compute"), (300, 400, "compute"), (4100, 4096, "webgl2"), (521, 521, "fragment"), (1000, 1042, "compute")],
    ids=["one", "padded", "factored", "prime", "prime factor"],
)
def test_complex_transforms(samples, length, path):
    x = normal(samples, 3, 2)
    check_dft(x, length, parts(np.fft.fft(x.astype(np.float64) @ [1, 1j], length, axis=0)), [path])


@pytest.mark.parametrize("length", [7, 10, 600])
def test_one_sided_transforms_and_their_inverses(length):
    x, spectrum = normal(length, 2, 1), normal(length // 2 + 3, 2, 2)
    check_dft(x, length, parts(np.fft.rfft(x[..., 0].astype(np.float64), axis=0)), onesided=1)
    signal = np.fft.irfft(spectrum.astype(np.float64) @ [1, 1j], length, axis=0)
    check_dft(spectrum, length, parts(signal)[..., :1], onesided=1, inverse=1)


def test_inverse():
    x = normal(10, 3, 2)
    check_dft(x, 10, parts(np.fft.ifft(x.astype(np.float64) @ [1, 1j], axis=0)), inverse=1)


def test_the_frames_of_speech():
    x, window = normal(2, 4000, 1), np.hanning(400).astype(np.float32)
    frames = np.lib.stride_tricks.sliding_window_view(x[..., 0].astype(np.float64), 400, axis=1)[:, ::160]
    check_node("STFT", [x, np.array(160), window], expected=[parts(np.fft.rfft(frames * window))], atol=1e-4)


@pytest.mark.parametrize(
    ("bands", "length", "rate", "low", "high"), [(80, 400, 16000, 0, 8000), (5, 63, 8000, 99, 3e3)]
)
def test_mel_weights(bands, length, rate, low, high):
    check_node("MelWeightMatrix", [*map(np.array, (bands, length, rate)), np.float32(low), np.float32(high)])


@pytest.mark.parametrize("backend", BACKENDS)
def test_mel_edges_that_are_fed_need_no_new_plan_and_report_the_host(backend):
    inputs = [*map(np.array, (9, 64, 8000)), np.float32(0), np.float32(4000)]
    model, feeds = node_model("MelWeightMatrix", inputs, constant=[0, 1, 2])
    with Session(model, backend) as session:
        for high in (4000, 2500):
            feeds["in4"] = np.array(high, np.float32)
            assert_same(session.run(None, feeds), reference(model, feeds))
        stats = session.stats()
        assert (stats.plans_built, stats.passes, len(stats.host_nodes)) == (1, 1, 1)
        with pytest.raises(texelrt.InputError, match=r"MelWeightMatrix.*half the sample rate"):
            session.run(None, {**feeds, "in4": np.array(5000, np.float32)})


def test_a_huge_length_is_refused_before_its_tables_are_built():
    with pytest.raises(texelrt.LimitError, match="DFT node"):
        check_node("DFT", [normal(1, 4, 1), np.array(2**29)], expected=[])


def test_fp16_precision_keeps_a_spectrum_in_32_bits():
    model, feeds = node_model("DFT", [normal(1, 64, 1) * 100 + 2000])
    check_model(model, feeds, atol=0.1, precision="fp16")
