"""What the compiler makes and the cache keeps."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from onnxjit.runtime import memory


class Artifact(NamedTuple):
    description: dict[str, Any]  # JSON values
    code: bytes = b""  # in the back end's own form
    weights: np.ndarray = np.zeros(0, np.uint8)

    @classmethod
    def with_constants(
        cls, description: dict[str, Any], code: bytes, constants: Sequence[tuple[int, np.ndarray]], size: int
    ) -> Self:
        """`constants` are (offset, array) in order. Their strides may be anything: this copy is what packs them."""
        weights, end = memory.aligned(size), 0
        for offset, value in constants:
            weights[end:offset], end = 0, offset + value.nbytes
            weights[offset:end].view(value.dtype).reshape(value.shape)[...] = value
        weights[end:] = 0
        return cls(description, code, weights)
