"""InferenceSession."""

import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from onnxjit.api.engine import Engine
from onnxjit.api.options import GraphOptimizationLevel, SessionOptions
from onnxjit.api.source import Source
from onnxjit.errors import InvalidArgument
from onnxjit.runtime import abi, threads


@dataclass(frozen=True)
class NodeArg:
    name: str
    type: str
    shape: list[int | str | None]


class InferenceSession:
    """A model, compiled for this machine. `run` may be called from many threads at once."""

    def __init__(
        self,
        path_or_bytes: str | os.PathLike[str] | bytes,
        sess_options: SessionOptions | None = None,
        providers: Sequence[str] | None = None,
    ) -> None:
        options = sess_options or SessionOptions()
        count = min(max(options.intra_op_num_threads, 0) or threads.available(), abi.MAX_THREADS)
        exact = options.graph_optimization_level == GraphOptimizationLevel.ORT_DISABLE_ALL
        self._engine = Engine(Source(path_or_bytes), count, exact, {}, logging.getLogger("onnxjit").log)
        self._output_numbers = {output.name: number for number, output in enumerate(self.get_outputs())}

    def _arguments(self, kind: str) -> list[NodeArg]:
        return [NodeArg(d["name"], d["type"], list(d["shape"] or ())) for d in self._engine.signature[kind]]

    def get_inputs(self) -> list[NodeArg]:
        return self._arguments("inputs")

    def get_outputs(self) -> list[NodeArg]:
        return self._arguments("outputs")

    def run(self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any]) -> list[np.ndarray]:
        """The named outputs, or all of them."""
        if not output_names:
            return self._engine.run(input_feed)
        if unknown := [name for name in output_names if name not in self._output_numbers]:
            raise InvalidArgument(f"the model's outputs are {list(self._output_numbers)}, not {unknown}")
        outputs = self._engine.run(input_feed)
        return [outputs[self._output_numbers[name]] for name in output_names]
