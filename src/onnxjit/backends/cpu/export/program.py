"""The model's own code: the entry points that the JIT would compile, over one set of constants."""

import re
from collections.abc import Callable, Hashable, Iterable

import numpy as np

from onnxjit.backends.cpu import entry
from onnxjit.backends.cpu.export import memory, processor
from onnxjit.backends.cpu.language import Module
from onnxjit.backends.cpu.targets import Target
from onnxjit.backends.cpu.task import CACHE_LINE
from onnxjit.backends.cpu.values import Pointer
from onnxjit.ir.plan import Plan
from onnxjit.ir.scalar import Buffer
from onnxjit.runtime import cache
from onnxjit.runtime.artifact import Artifact


class _Entry(entry.Entry):
    def __init__(self, program: "Program", plan: Plan) -> None:
        self.program = program
        super().__init__(program, plan)

    def address(self, buffer: Buffer) -> Pointer:
        return super().address(buffer) if buffer.value is None else self.weights + self.program.offset(buffer.value)


class Program(Module):
    """Only these entry points and their kernels use the target's instructions. What is added runs on any processor."""

    def __init__(self, target: Target, plans: Iterable[Plan]) -> None:
        """Each plan serves the feeds that break the assumptions of the one before. Only those needed are taken."""
        super().__init__(target)
        self.entries: dict[str, entry.Entry] = {}
        self._seen: dict[int, tuple[int, np.ndarray]] = {}  # by the array's identity: its offset, and it
        self._distinct: dict[str, tuple[int, np.ndarray]] = {}  # the same, by its checksum
        self._constant_bytes = 0
        for number, plan in enumerate(plans):
            written = _Entry(self, plan)
            self.entries[self.define(written, export=f"entry{number}")] = written
            if not any(is_assumption for _, is_assumption in written.messages):
                break
        self.exported.clear()
        self._own = set(self.definitions.values())

    def offset(self, constant: np.ndarray) -> int:
        """Its place in the weights, which equal constants share."""
        if id(constant) not in self._seen:
            checksum = cache.checksum(constant.tobytes())
            if checksum not in self._distinct:
                self._distinct[checksum] = self._constant_bytes, constant
                self._constant_bytes += -(-constant.nbytes // CACHE_LINE) * CACHE_LINE
            self._seen[id(constant)] = self._distinct[checksum][0], constant
        return self._seen[id(constant)][0]

    def constants(self) -> np.ndarray:
        return Artifact.with_constants({}, b"", list(self._distinct.values()), self._constant_bytes).weights

    @property
    def own_slots(self) -> range:
        """Those after the inputs and the outputs. The entry points share them."""
        entries = list(self.entries.values())
        return range(entries[0].scratch_slot, max(each.slot_count for each in entries))

    def routine(self, write: Callable[..., None], *arguments: Hashable) -> str:
        # The JIT's routine calls back into Python.
        return super().routine(memory.reserve if write is entry._reserve else write, *arguments)

    def text(self, part: dict[str, str] | None = None) -> str:
        plain = f' "target-cpu"="{processor.BASELINES[self.target.architecture]}" "target-features"=""'
        head = re.compile(r"^define [\w ]+ @(\w+)\(.*(?= \{$)", re.MULTILINE)
        return head.sub(lambda found: found[0] + plain * (found[1] not in self._own), super().text(part))
