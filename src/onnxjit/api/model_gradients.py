"""The gradients of a model's inputs and weights."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from onnxjit.api.engine import Engine
from onnxjit.api.feeds import Declaration
from onnxjit.api.values import OrtValue
from onnxjit.errors import InvalidArgument
from onnxjit.runtime.gpu.arrays import DeviceArray
from onnxjit.runtime.variant import Gradients


def _known(names: Sequence[str], known: Mapping[str, Any], what: str) -> tuple[str, ...]:
    if isinstance(names, str):
        raise TypeError(f"expected a list of names, got the string {names!r}")
    if unknown := [name for name in names if name not in known]:
        shown = [*list(known)[:20], *["..."][: len(known) > 20]]
        raise InvalidArgument(f"{unknown} must be among the model's {what}, which are {shown}")
    return tuple(dict.fromkeys(names))


def _seed(name: str, gradient: Any) -> Declaration:
    """The input that carries an output's gradient. The program checks its shape, which may depend on the feed."""
    gradient = gradient.tensor if isinstance(gradient, OrtValue) else gradient
    if not isinstance(gradient, DeviceArray | np.ndarray | np.generic) or "float" not in gradient.dtype.name:
        came = getattr(gradient, "dtype", type(gradient).__name__)
        raise InvalidArgument(f"the gradient of {name!r} must be a NumPy array of floats, got {came}")
    return {"name": f"the gradient of {name!r}", "dtype": gradient.dtype.name, "sizes": None}


class ModelGradients:
    def __init__(self, engine: Engine) -> None:
        self._engine, signature = engine, engine.signature
        self._inputs = {d["name"]: d for d in signature["inputs"] if "float" in d["dtype"]}
        self._weights = {d["name"]: d for d in signature["weights"]}
        self._differentiable = self._inputs | self._weights
        self._outputs = {d["name"]: d for d in signature["outputs"]}
        self._stored: dict[str, np.ndarray] = {}

    def weights(self, names: Sequence[str] | None) -> dict[str, np.ndarray]:
        chosen = list(self._weights) if names is None else _known(names, self._weights, "float initializers")
        self._engine.allow_feeding(self._weights[name] for name in chosen)
        return self._engine.weights(chosen)

    def vjp(self, feed: Any, output_gradients: Any, wrt: Sequence[str] | None) -> dict[str, np.ndarray]:
        if not isinstance(feed, Mapping):
            raise InvalidArgument(f"the feed must be a dict from input names to arrays, got {type(feed).__name__}")
        if not isinstance(output_gradients, Mapping) or not output_gradients:
            raise InvalidArgument("output_gradients must be a dict from one or more output names to arrays")
        outputs = _known(list(output_gradients), self._outputs, "outputs")
        wrt = _known(list(self._inputs) if wrt is None else wrt, self._differentiable, "float inputs and initializers")
        if not wrt:
            raise InvalidArgument("wrt must name at least one float input or initializer")
        # A weight in `wrt` is an input of the program even when it is not fed, so that new values compile nothing.
        weights = [name for name in wrt if name in self._weights]
        self._engine.allow_feeding(self._weights[name] for name in weights)
        unfed = [name for name in weights if name not in feed]
        if unread := [name for name in unfed if name not in self._stored]:
            self._stored |= self._engine.weights(unread)
        seeds = [_seed(name, output_gradients[name]) for name in outputs]
        whole = {**feed, **{name: self._stored[name] for name in unfed}}
        whole |= {seed["name"]: output_gradients[name] for seed, name in zip(seeds, outputs, strict=True)}
        return dict(zip(wrt, self._engine.run_with_extras(whole, seeds, Gradients(outputs, wrt)), strict=True))
