"""Fourier transforms, as products with tables that the host computes in float64: a GPU's sine is too coarse.

Within this file a signal is [rows, samples, parts], with one part if it is real and two if it is complex.
"""

from __future__ import annotations

from math import isqrt, prod

import numpy as np

from texelrt.glsl.errors import LimitError
from texelrt.glsl.ir import views
from texelrt.glsl.ir.algebra import pick, select
from texelrt.glsl.ir.expr import Expr
from texelrt.glsl.ir.kinds import Array
from texelrt.glsl.ir.sizes import is_free, least
from texelrt.glsl.ir.tensor import Tensor, checked_shape, compute, constant
from texelrt.glsl.ir.tracing import current
from texelrt.glsl.kernels import linalg
from texelrt.ops.common import axis_of, element_type, require
from texelrt.ops.registry import Int, operator

_LONGEST_DIRECT = 512  # its table takes 4 MB
_TABLE_BYTES_PER_SAMPLE = 256  # at the most, while the tables of a long transform are computed


def _roots(exponents: Array, order: int, sign: int) -> Array:
    """exp(sign * 2 pi i * exponents / order), exact on the axes."""
    quarters, rest = np.divmod(exponents % order * 4, order)
    roots: Array = np.array([1, 1j, -1, -1j])[quarters] * np.exp(0.5j * np.pi * rest / order)
    return roots if sign > 0 else roots.conj()


def _table(values: Array, like: Tensor) -> Tensor:
    """Complex values, with their parts on a last axis."""
    return constant(np.stack([values.real, values.imag], -1), np.float64 if like.dtype == np.float64 else np.float32)


def _times(x: Tensor, factors: Array) -> Tensor:
    table = _table(factors, x)

    def element(*indices: Expr) -> Expr:
        *at, part = indices
        a, b = x[(*at, 0)], x[(*at, 1)] if x.shape[-1] == 2 else 0.0
        c, d = table.broadcast((*at, 0)), table.broadcast((*at, 1))
        return pick(part, [a * c - b * d, a * d + b * c])

    return compute((*x.shape[:-1], 2), x.dtype, element)


def _transform(x: Tensor, length: int, sign: int, bins: int) -> Tensor:
    """The first `bins` of the unscaled transform of `x`, which is cut or padded to `length`."""
    kept = length if is_free(x.shape[1]) else min(length, x.shape[1])  # a table has a row for each
    x = views.pad(x, (0, 0, 0), (0, kept - x.shape[1], 0))
    rows, samples, parts = x.shape
    if length <= _LONGEST_DIRECT:
        roots = _roots(np.outer(np.arange(samples), np.arange(bins)), length, sign)
        table = _table(np.stack([roots, roots * 1j][:parts], 1), x)
        signal, table = views.reshape(x, (rows, samples * parts)), views.reshape(table, (samples * parts, 2 * bins))
        if current().target.half:  # a constant on the right counts as a weight, and spectra do not fit 16 bits
            flat = views.move_axis(linalg.matmul(views.move_axis(table, 1, 0), views.move_axis(signal, 1, 0)), 1, 0)
        else:
            flat = linalg.matmul(signal, table)
        return views.reshape(flat, (rows, bins, 2))
    checked_shape((rows, length, 2))
    if length * _TABLE_BYTES_PER_SAMPLE > current().host_bytes:
        raise LimitError(f"the tables of a transform of length {length} pass the limit host_bytes")
    factor = next(each for each in range(isqrt(length), 0, -1) if length % each == 0)
    x = views.pad(x, (0, 0, 0), (0, length - samples, 0))
    return views.narrow(_factored(x, factor, sign) if factor > 1 else _convolved(x, sign), 1, 0, bins)


def _factored(x: Tensor, first: int, sign: int) -> Tensor:
    """Cooley and Tukey: with the samples as a matrix, transform its columns, twiddle, and transform its rows."""
    rows, length, parts = x.shape
    second = length // first
    columns = views.transpose(views.reshape(x, (rows, first, second, parts)), (0, 2, 1, 3))
    half = _transform(views.reshape(columns, (rows * second, first, parts)), first, sign, first)
    half = views.transpose(views.reshape(half, (rows, second, first, 2)), (0, 2, 1, 3))
    half = _times(half, _roots(np.outer(np.arange(first), np.arange(second)), length, sign))
    whole = _transform(views.reshape(half, (rows * first, second, 2)), second, sign, second)
    whole = views.transpose(views.reshape(whole, (rows, first, second, 2)), (0, 2, 1, 3))
    return views.reshape(whole, (rows, length, 2))


def _convolved(x: Tensor, sign: int) -> Tensor:
    """Bluestein: a transform of prime length is a convolution with a chirp, at a length that does factor."""
    length = x.shape[1]
    padded = 1 << (2 * length - 2).bit_length()
    chirp = _roots(np.arange(length, dtype=np.int64) ** 2, 2 * length, sign)
    wrapped = np.concatenate([chirp, np.zeros(padded - 2 * length + 1), chirp[:0:-1]]).conj()
    spectrum = _times(_transform(_times(x, chirp), padded, -1, padded), np.fft.fft(wrapped) / padded)
    return _times(_transform(spectrum, padded, 1, length), chirp)


def _require_signal(x: Tensor) -> None:
    require(x.rank >= 2 and x.shape[-1] in (1, 2), f"a signal's last axis is 1 or 2, and the shape is {list(x.shape)}")


@operator("DFT", 17)
def dft(
    x: Tensor,
    dft_length: Int | None = None,
    axis: Int | None = None,
    *,
    inverse: int = 0,
    onesided: int = 0,
    opset: int = 20,
) -> Tensor:
    _require_signal(x)
    along = axis_of((-2 if opset >= 20 else 1) if axis is None else axis, x.rank)
    require(along < x.rank - 1, "the last axis holds the parts of a number, and cannot be transformed")
    require(inverse or not onesided or x.shape[-1] == 1, "a one-sided transform takes a real signal")
    moved = views.move_axis(x, along, x.rank - 2)
    *outer, samples, parts = moved.shape
    signal = views.reshape(moved, (prod(outer), samples, parts))
    length = (2 * (samples - 1) if inverse and onesided else samples) if dft_length is None else dft_length
    length = int(length)  # the tables are for one length
    require(length > 0, f"a transform cannot have the length {length}")
    if not inverse:
        result = _transform(signal, length, -1, length // 2 + 1 if onesided else length)
    elif onesided:
        result = views.narrow(_transform(_folded(signal, length), length, 1, length), 2, 0, 1) * (1 / length)
    else:
        result = _transform(signal, length, 1, length) * (1 / length)
    return views.move_axis(views.reshape(result, (*outer, *result.shape[1:])), x.rank - 2, along)


def _folded(half: Tensor, length: int) -> Tensor:
    """A bin's mirror image adds as much to the real part of the inverse as the bin does."""

    def element(row: Expr, k: Expr, part: Expr) -> Expr:
        return half[row, k, part] * select((k > 0) & (k * 2 < length), 2.0, 1.0)

    return compute(views.replace(half.shape, 1, least(half.shape[1], length // 2 + 1)), half.dtype, element)


@operator("STFT", 17)
def stft(
    signal: Tensor, frame_step: Int, window: Tensor | None = None, frame_length: Int | None = None, *, onesided: int = 1
) -> Tensor:
    if signal.rank == 2:  # as PyTorch exports a real signal
        signal = views.reshape(signal, (*signal.shape, 1))
    _require_signal(signal)
    require(signal.rank == 3, f"the signal has the shape {list(signal.shape)}, and must have rank 3")
    batch, samples, parts = signal.shape
    length = (samples if window is None else window.size) if frame_length is None else frame_length
    require(window is None or window.shape == (length,), f"the window must have the shape [{length}]")
    require(frame_step > 0 and 0 < length <= samples, f"frames of {length} every {frame_step} do not fit {samples}")

    def element(n: Expr, frame: Expr, at: Expr, part: Expr) -> Expr:
        sample = signal[n, frame * frame_step + at, part]
        return sample if window is None else sample * window[at]

    frames = compute((batch, (samples - length) // frame_step + 1, length, parts), signal.dtype, element)
    return dft(frames, onesided=onesided)


@operator("MelWeightMatrix", 17, on_host=True)
def mel_weight_matrix(
    num_mel_bins: Int,
    dft_length: Int,
    sample_rate: Int,
    lower_edge_hertz: Tensor,
    upper_edge_hertz: Tensor,
    *,
    output_datatype: int = 1,
) -> Tensor:
    """The host finds the whole bins in which each triangle starts and ends, since float32 could round to the next."""
    num_mel_bins, dft_length, sample_rate = int(num_mel_bins), int(dft_length), int(sample_rate)
    shape = checked_shape((dft_length // 2 + 1, num_mel_bins))
    require(sample_rate > 0 and dft_length >= 0, "the sample rate and the length must be positive")
    if 8 * num_mel_bins > current().host_bytes:
        raise LimitError(f"the corners of {num_mel_bins} bands pass the limit host_bytes")

    def find_corners(lower: Array, upper: Array) -> list[Array]:
        edges = np.array([lower.item(), upper.item()], np.float64)
        inside = all(0 <= (dft_length + 1) * edge // sample_rate < shape[0] for edge in edges.tolist())
        require(inside, f"the edges {edges.tolist()} are not from 0 to half the sample rate")
        lowest, highest = np.log1p(edges / 700)
        mels = np.linspace(lowest, highest, num_mel_bins + 2, endpoint=False)
        return [((dft_length + 1) * 700 * np.expm1(mels) // sample_rate).astype(np.int32)]

    (corners,) = current().run_on_host(find_corners, [lower_edge_hertz, upper_edge_hertz])

    def element(k: Expr, band: Expr) -> Expr:
        low, peak, high = (corners[band + at] for at in range(3))
        slope = select(k < peak, (k - low) / (peak - low), (high - k) / (high - peak))
        return select(k.eq(peak), 1.0, select((k > low) & (k < high), slope, 0.0))

    return compute(shape, element_type(output_datatype), element)
