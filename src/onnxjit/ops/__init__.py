"""The ONNX operators: one function each, over the primitives in `onnxjit.ir`."""

from onnxjit.ops import (
    activations,
    arithmetic,
    attention,
    casts,
    convolution,
    einsum,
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
