"""Fourier transforms, windows and the mel scale. Complex numbers are a last axis of (real, imaginary)."""

import math
from collections.abc import Sequence

from onnxjit import ir
from onnxjit.ir import Dim, Tensor, dims, dtypes
from onnxjit.ops.casts import element_type
from onnxjit.ops.fourier import conjugate, transform
from onnxjit.ops.registry import operator


def _complex_parts(x: Tensor) -> Tensor:
    ir.require(x.rank > 1, "a signal needs an axis of samples and one of parts, got rank {}", x.rank)
    parts = ir.static_dim(x.shape[-1])
    ir.require(parts in (1, 2), "the last axis must hold 1 real or 2 complex parts, got {}", parts)
    return ir.narrow(x, -1, 0, parts)


def _positive(scalar: Tensor, what: str) -> Dim:
    ir.require(dims.equal(scalar.size, 1), f"{what} must have one element, got {{}}", scalar.size)
    value = ir.bind(scalar)
    ir.require(dims.less(0, value), f"{what} must be positive, got {{}}", value)
    return dims.maximum(value, 1)


def _fitted(rows: Tensor, length: Dim) -> Tensor:
    """[rows, samples, parts], cut or padded with zeros to `length` samples."""
    return ir.pad(rows, [0] * 3, [0, length - rows.shape[1], 0])


def _mirrored(half: Tensor, length: Dim) -> Tensor:
    """The whole spectrum of a real signal, from its first half."""
    at = ir.iota(length)
    whole = ir.take(_fitted(half, length // 2 + 1), ir.minimum(at, length - at), 1)
    if half.shape[2] == 1:
        return whole
    # The bins that are their own mirror image are real, whatever their imaginary parts hold.
    is_ignored = (ir.equal(at, 0) | ir.equal(2 * at, length))[:, None] & ir.constant([False, True])
    return ir.where(is_ignored, 0, ir.where((2 * at > length)[:, None], conjugate(whole), whole))


@operator("DFT")
def dft(
    x: Tensor, dft_length: Tensor | None = None, axis: Tensor | None = None, *, inverse: int = 0, onesided: int = 0
) -> Tensor:
    """The discrete Fourier transform along `axis`. A real signal's spectrum may be `onesided`: its first half."""
    x = _complex_parts(x)
    along = ir.axis_of(-2 if axis is None else ir.static_value(ir.reshape(axis, ())).item(), x.rank)
    ir.require(along < x.rank - 1, "axis cannot be the last, which holds the complex parts")
    ir.require(bool(inverse) or not onesided or x.shape[-1] == 1, "a one-sided transform needs a real signal")
    x = ir.move_axis(x, along, -2)
    *batch, samples, parts = x.shape
    length = 2 * (samples - 1) if inverse and onesided else samples
    length = length if dft_length is None else _positive(dft_length, "dft_length")
    ir.require(dims.less(0, length), "the length of the transform must be positive, got {}", length)
    rows = ir.reshape(x, (dims.product(batch), samples, parts))
    if not inverse:
        y = transform(_fitted(rows, length), -1, length // 2 + 1 if onesided else length)
    elif onesided:
        y = transform(_mirrored(rows, length), 1, length)[..., :1] / length
    else:
        y = transform(_fitted(rows, length), 1, length) / length
    return ir.move_axis(ir.reshape(y, (*batch, *y.shape[1:])), -2, along)


@operator("DFT", until=19)
def _dft_by_attribute(x: Tensor, dft_length: Tensor | None = None, *, axis: int = 1, **attributes: int) -> Tensor:
    return dft(x, dft_length, ir.constant(axis), **attributes)


@operator("STFT")
def stft(
    signal: Tensor,
    frame_step: Tensor,
    window: Tensor | None = None,
    frame_length: Tensor | None = None,
    *,
    onesided: int = 1,
) -> Tensor:
    """The spectra [batch, frames, bins, 2] of overlapping, windowed frames of signal [batch, samples, parts]."""
    signal = _complex_parts(signal[..., None] if signal.rank == 2 else signal)
    ir.require(signal.rank == 3, "the signal must be [batch, samples, parts], got rank {}", signal.rank)
    batch, samples, parts = signal.shape
    length, step = samples, _positive(frame_step, "frame_step")
    if frame_length is not None:
        length = ir.static_dim(_positive(frame_length, "frame_length"))
    elif window is not None:
        length = ir.static_dim(window.size)
    fits = dims.less(0, length) * dims.at_most(length, samples)
    ir.require(fits, "a frame of {} does not fit a signal of {} samples", length, samples)
    count = (samples - length) // step + 1
    frames = ir.take(signal, ir.iota(count)[:, None] * step + ir.iota(length), 1)
    if window is not None:
        frames = frames * ir.conform(window, [length], "the window")[:, None]
    bins = length // 2 + 1 if onesided else length
    return ir.reshape(transform(ir.reshape(frames, (batch * count, length, parts)), -1, bins), (batch, count, bins, 2))


def _cosine_window(size: Tensor, coefficients: Sequence[float], periodic: int, output_datatype: int) -> Tensor:
    length = ir.bind(ir.reshape(size, ()))
    angles = ir.cast(ir.iota(length), dtypes.F64) * math.tau / (length if periodic else length - 1)
    terms = (ir.apply("cos", angles * order) * factor for order, factor in enumerate(coefficients[1:], 1))
    return ir.cast(sum(terms, ir.constant(coefficients[0])), element_type(output_datatype))


@operator("HannWindow")
def hann_window(size: Tensor, *, output_datatype: int = 1, periodic: int = 1) -> Tensor:
    """0.5 - 0.5 cos(t), over one period."""
    return _cosine_window(size, (0.5, -0.5), periodic, output_datatype)


@operator("HammingWindow")
def hamming_window(
    size: Tensor, *, alpha: float = 0.54, beta: float = 0.46, output_datatype: int = 1, periodic: int = 1
) -> Tensor:
    """alpha - beta cos(t), over one period."""
    return _cosine_window(size, (alpha, -beta), periodic, output_datatype)


@operator("HammingWindow", until=28)
def _fixed_hamming_window(size: Tensor, **attributes: int) -> Tensor:
    return hamming_window(size, alpha=25 / 46, beta=21 / 46, **attributes)


@operator("BlackmanWindow")
def blackman_window(size: Tensor, *, output_datatype: int = 1, periodic: int = 1) -> Tensor:
    """0.42 - 0.5 cos(t) + 0.08 cos(2t), over one period."""
    return _cosine_window(size, (0.42, -0.5, 0.08), periodic, output_datatype)


@operator("MelWeightMatrix", widen=False)
def mel_weight_matrix(
    num_mel_bins: Tensor,
    dft_length: Tensor,
    sample_rate: Tensor,
    lower_edge_hertz: Tensor,
    upper_edge_hertz: Tensor,
    *,
    output_datatype: int = 1,
) -> Tensor:
    """Triangular filters [dft_length // 2 + 1, num_mel_bins] that are evenly spaced on the mel scale."""
    bands, length = _positive(num_mel_bins, "num_mel_bins"), _positive(dft_length, "dft_length")
    rate, lower, upper = (
        ir.cast(ir.reshape(scalar, ()), dtypes.F64) for scalar in (sample_rate, lower_edge_hertz, upper_edge_hertz)
    )
    first, last = ir.apply("log1p", lower / 700), ir.apply("log1p", upper / 700)  # mels, but for a constant factor
    hertz = 700 * ir.apply("expm1", first + ir.cast(ir.iota(bands + 2), dtypes.F64) * (last - first) / (bands + 2))
    edges = ir.apply("floor", hertz * (length + 1) / rate)
    low, peak, high = (ir.narrow(edges, 0, shift, bands) for shift in range(3))
    at = ir.cast(ir.iota(length // 2 + 1), dtypes.F64)[:, None]
    slopes = ir.where(at < peak, (at - low) / (peak - low), (high - at) / (high - peak))
    return ir.cast(ir.where(ir.equal(at, peak), 1, ir.maximum(slopes, 0)), element_type(output_datatype))
