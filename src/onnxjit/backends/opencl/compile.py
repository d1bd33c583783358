"""From kernels to an OpenCL program."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from onnxjit.backends.gpu import select
from onnxjit.backends.gpu.interface import Launch, Repeat
from onnxjit.backends.opencl.kernels import attention, forest, loops, ordering, products, recurrent, reductions, windows
from onnxjit.backends.opencl.limits import Limits
from onnxjit.backends.opencl.writer import Code
from onnxjit.ir import Tensor
from onnxjit.ir.plan import Kernel

KERNELS: dict[str, Callable[[Limits, Kernel], Sequence[Launch | Repeat]]] = {
    "loop": loops.loop,
    "scatter": loops.scatter,
    "reduce": reductions.reduce,
    "normalize": reductions.normalize,
    "softmax": reductions.softmax,
    "scan": ordering.scan,
    "argsort": ordering.argsort,
    "matmul": products.matmul,
    "conv": windows.conv,
    "window": windows.window,
    "attention": attention.attention,
    "recurrent": recurrent.recurrent,
    "forest": forest.forest,
}
_FLOAT64 = "#pragma OPENCL EXTENSION cl_khr_fp64 : enable\n"


@dataclass(frozen=True)
class Selector(select.Selector):
    has_float64: bool

    def replacement(self, node: Tensor, operands: list[Tensor]) -> Tensor | None:
        if node.primitive == "normalize" and not self.has_float64:
            return None  # the shared rewrite sums in float64, and the kernel serves any axes
        return super().replacement(node, operands)


class Generator:
    def __init__(self, limits: Limits, compile_source: Callable[[str], bytes]) -> None:
        self.limits, self.compile_source = limits, compile_source
        self.selector = Selector(limits.has_float64)

    def launches(self, kernel: Kernel) -> Sequence[Launch | Repeat]:
        return KERNELS[kernel.kind](self.limits, kernel)

    def build(self, codes: Sequence[Code]) -> tuple[bytes, list[Any]]:
        kernels = [(f"k{number}", code.group) for number, code in enumerate(codes)]
        source = "".join(code.named(name) for code, (name, _) in zip(codes, kernels, strict=True))
        return self.compile_source(_FLOAT64 * self.limits.has_float64 + source) if codes else b"", kernels
