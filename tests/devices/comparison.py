"""Comparing a device's results with the CPU's."""

import numpy as np
from models import with_dynamic_sizes

import onnxjit
from onnxjit.api.providers import CPU
from onnxjit.ir import dtypes


def session_on(name, proto, dynamic=False, options=None):
    proto = with_dynamic_sizes(proto) if dynamic else proto
    session = onnxjit.InferenceSession(proto.SerializeToString(), options, [name])
    assert session.get_providers()[0] == name
    return session


def assert_alike(actual, expected):
    for got, wanted in zip(actual, expected, strict=True):
        assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
        if dtypes.is_float(wanted.dtype):
            tolerance = {8: 1e-12, 4: 1e-5, 2: 2**-10}[wanted.itemsize]
            largest = np.abs(wanted[np.isfinite(wanted)].astype(np.float64)).max(initial=1)
            np.testing.assert_allclose(got.astype(np.float64), wanted.astype(np.float64), 0, tolerance * largest)
        else:
            np.testing.assert_array_equal(got, wanted)


def assert_like_the_cpu(device, proto, *feeds, dynamic=False):
    ours, theirs = (session_on(name, proto, dynamic) for name in (device.name, CPU))
    for feed in feeds:
        assert_alike(ours.run(None, feed), theirs.run(None, feed))
