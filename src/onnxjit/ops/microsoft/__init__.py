"""The `com.microsoft` operators that onnxruntime's optimiser and quantiser leave in files."""

from onnxjit.ops.microsoft import (
    activations,
    attention,
    blockwise,
    grouped_attention,
    integers,
    normalization,
    products,
    qlinear,
)
