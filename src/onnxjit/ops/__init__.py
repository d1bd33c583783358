"""The ONNX operators: one function each, over the primitives in `onnxjit.ir`."""

from onnxjit.ops import (
    activations,
    arithmetic,
    casts,
    convolution,
    indexing,
    linear,
    logic,
    normalization,
    padding,
    pooling,
    randomness,
    recurrent,
    reductions,
    resize,
    shapes,
    sources,
)
