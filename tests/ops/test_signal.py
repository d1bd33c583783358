import numpy as np
import pytest
from models import model, noise, run_model
from peer import assert_like_onnxruntime

from onnxjit.errors import InvalidArgument


def as_complex(x):
    return x[..., 0].astype(np.float64) + (1j * x[..., 1] if x.shape[-1] == 2 else 0)


def assert_accurate(y, expected, tolerance=1e-6):
    assert y.shape[:-1] == expected.shape
    assert np.linalg.norm(as_complex(y) - expected) <= tolerance * np.linalg.norm(expected)


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("length", [1, 2, 15, 400, 521, 2 * 1009, 2**14])
@pytest.mark.parametrize(("parts", "inverse"), [(1, 0), (2, 0), (2, 1)])
def test_dft(length, parts, inverse, dynamic):
    feed = {"x": noise(2, length, parts)}
    (y,) = run_model(model(f"y = DFT<inverse={inverse}>(x)", feed), feed, dynamic)
    assert_accurate(y, (np.fft.ifft if inverse else np.fft.fft)(as_complex(feed["x"])))


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("length", [5, 8, 300])
@pytest.mark.parametrize("inverse", [0, 1])
def test_one_sided_dft_cuts_or_pads(length, inverse, dynamic):
    x = noise(2, 7, 3, 1 + inverse, dtype=np.float64)
    proto = model(f"y = DFT<inverse={inverse}, onesided=1>(x, n)", {"x": x}, {"n": length}, opset=17)
    expected = np.fft.irfft(as_complex(x), length, 1) if inverse else np.fft.rfft(x[..., 0], length, 1)
    assert_accurate(run_model(proto, {"x": x}, dynamic)[0], expected, 1e-14)


def test_a_real_signal_ignores_the_imaginary_parts_of_the_first_and_last_bins():
    x = noise(1, 5, 2)
    expected = np.fft.irfft(as_complex(x))
    x[0, [0, -1], 1] = np.inf, np.nan
    assert_accurate(run_model(model("y = DFT<inverse=1, onesided=1>(x)", {"x": x}), {"x": x})[0], expected)


@pytest.mark.parametrize("dynamic", [False, True])
def test_stft(dynamic):
    x, window = noise(2, 1500, 1), np.hanning(400).astype(np.float32)
    proto = model("y = STFT(x, step, window)", {"x": x}, {"step": 160, "window": window})
    frames = np.lib.stride_tricks.sliding_window_view(as_complex(x).real, 400, 1)[:, ::160]
    assert_accurate(run_model(proto, {"x": x}, dynamic)[0], np.fft.rfft(frames * window))
    short = {"x": x[:, :399]}
    with pytest.raises(InvalidArgument, match="a frame of 400 does not fit a signal of 399"):
        run_model(model("y = STFT(x, step, window)", short, {"step": 160, "window": window}), short, dynamic)


@pytest.mark.parametrize("name", ["Hann", "Hamming", "Blackman"])
@pytest.mark.parametrize("periodic", [0, 1])
def test_windows(name, periodic):
    feed = {"size": np.array(33)}
    assert_like_onnxruntime(model(f"y = {name}Window<periodic={periodic}>(size)", feed, opset=17), feed)


def test_mel_weight_matrix():
    feed = {"bands": np.array(80), "n": np.array(400), "rate": np.array(16000)}
    feed |= {"low": np.array(20, np.float32), "high": np.array(7600, np.float32)}
    assert_like_onnxruntime(model("y = MelWeightMatrix(bands, n, rate, low, high)", feed, opset=17), feed)
