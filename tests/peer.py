"""Comparing a model's results with onnxruntime's."""

import os

import numpy as np
from models import run_model

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read when onnxruntime is imported

import onnxruntime


def onnxruntime_results(proto, feed):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    return onnxruntime.InferenceSession(proto.SerializeToString(), options).run(None, feed)


def assert_like_onnxruntime(proto, feed, tolerance=1e-5):
    """Check the model with static and with dynamic sizes."""
    expected = onnxruntime_results(proto, feed)
    for dynamic in (False, True):
        for got, wanted in zip(run_model(proto, feed, dynamic), expected, strict=True):
            np.testing.assert_allclose(got, wanted, rtol=tolerance, atol=tolerance, strict=True)
