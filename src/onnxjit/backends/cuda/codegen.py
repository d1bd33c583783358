"""The CUDA back end as the shared GPU compiler sees it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from onnxjit.backends.cuda.kernels import (
    attention,
    forest,
    loops,
    normalize,
    ordering,
    products,
    recurrent,
    reductions,
    scatter,
    window,
)
from onnxjit.backends.cuda.select import Selector
from onnxjit.backends.cuda.target import Code, Target
from onnxjit.backends.gpu.interface import Launch, Repeat
from onnxjit.ir.plan import Kernel

KERNELS: dict[str, Callable[[Target, Kernel], Sequence[Launch | Repeat]]] = {
    "loop": loops.loop,
    "scatter": scatter.scatter,
    "reduce": reductions.reduce,
    "softmax": reductions.softmax,
    "scan": reductions.scan,
    "normalize": normalize.normalize,
    "argsort": ordering.argsort,
    "window": window.window,
    "matmul": products.matmul,
    "conv": products.conv,
    "attention": attention.attention,
    "recurrent": recurrent.recurrent,
    "forest": forest.forest,
}


@dataclass(frozen=True)
class Generator:
    target: Target
    selector = Selector()

    def launches(self, kernel: Kernel) -> Sequence[Launch | Repeat]:
        return KERNELS[kernel.kind](self.target, kernel)

    def build(self, codes: Sequence[Code]) -> tuple[bytes, list[Any]]:
        from onnxjit.backends.cuda.build import cubins

        return cubins(codes, self.target)


class TextGenerator(Generator):
    """For the interpreter, which takes the kernels as they are written."""

    def build(self, codes: Sequence[Code]) -> tuple[bytes, list[Any]]:
        return b"", list(codes)
