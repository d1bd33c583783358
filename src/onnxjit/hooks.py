"""What a lower layer needs from a higher one. The package's `__init__` fills it in, so imports still run one way."""

from collections.abc import Callable, Mapping
from typing import Any

# For each name in `onnxjit.ops`, what makes its function.
operator_makers: Callable[[], Mapping[str, Callable[[], Callable[..., Any]]]] = dict
