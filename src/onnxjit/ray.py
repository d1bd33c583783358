"""Batch inference with Ray Data."""

import copy
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from onnxjit.api.options import SessionOptions
from onnxjit.api.providers import Providers
from onnxjit.api.session import InferenceSession
from onnxjit.errors import InvalidArgument
from onnxjit.runtime import threads

try:
    import ray
except ModuleNotFoundError as error:
    raise ModuleNotFoundError("onnxjit.ray needs Ray: pip install 'onnxjit[ray]'", name=error.name) from None

Batch = Mapping[str, np.ndarray]


def thread_share() -> int:
    """A thread for each whole CPU that Ray gave this worker, and at least one. Outside a worker, all there are."""
    if not ray.is_initialized() or ray.get_runtime_context().worker.mode != ray.WORKER_MODE:
        return threads.available()
    cpus = ray.get_runtime_context().get_assigned_resources().get("CPU", 0)
    return max(1, min(int(cpus), threads.available()))


class Predictor:
    """A class for `Dataset.map_batches`. Each worker opens the model once.

    Columns feed the inputs of the same name, and the outputs take their place. Override `feed` and `columns` to
    prepare a batch or to reduce its results.
    """

    def __init__(
        self,
        model: str | os.PathLike[str] | bytes,
        outputs: Sequence[str] | None = None,
        options: SessionOptions | None = None,
        providers: Providers | None = None,
    ) -> None:
        options = copy.copy(options or SessionOptions())
        options.intra_op_num_threads = options.intra_op_num_threads or thread_share()
        self.session = self.open(model, options, providers)
        self.inputs = [declared.name for declared in self.session.get_inputs()]
        self.outputs = outputs or [declared.name for declared in self.session.get_outputs()]

    def open(
        self, model: str | os.PathLike[str] | bytes, options: SessionOptions, providers: Providers | None
    ) -> InferenceSession:
        return InferenceSession(model, options, providers)

    def feed(self, batch: Batch) -> dict[str, Any]:
        """The model's inputs for a batch."""
        if missing := [name for name in self.inputs if name not in batch]:
            raise InvalidArgument(f"the model needs the columns {missing}, but the batch has {list(batch)}")
        # A column of lists arrives as an array of arrays.
        return {name: batch[name].tolist() if batch[name].dtype == object else batch[name] for name in self.inputs}

    def columns(self, batch: Batch, feed: Mapping[str, Any], outputs: Mapping[str, Any]) -> dict[str, Any]:
        """The batch that comes out."""
        rows = len(next(iter(batch.values())))
        for name, value in outputs.items():
            shape = value.shape if isinstance(value, np.ndarray) else (len(value),)
            if shape[:1] != (rows,):
                raise InvalidArgument(f"output {name!r} has shape {list(shape)}, so it is no column of {rows} rows")
        return {**{name: column for name, column in batch.items() if name not in feed}, **outputs}

    def __call__(self, batch: Batch) -> dict[str, Any]:
        feed = self.feed(batch)
        return self.columns(batch, feed, dict(zip(self.outputs, self.session.run(self.outputs, feed), strict=True)))
