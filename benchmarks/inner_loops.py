#!/usr/bin/env python3
"""Model the NEON kernels' inner loops, which emulation cannot time: `inner_loops.py [LLVM-MCA]`.

It needs llvm-mca 17 or later, since earlier versions take Neoverse N1 for a Cortex-A57.
"""

import re
import subprocess
import sys
from collections.abc import Iterator

import numpy as np

from onnxjit import compiler, ir
from onnxjit.backends.cpu.entry import Entry
from onnxjit.backends.cpu.language import Module
from onnxjit.backends.cpu.machine import assembly
from onnxjit.backends.cpu.select import Selector
from onnxjit.backends.cpu.targets import TARGETS
from onnxjit.ops.convolution import conv
from onnxjit.ops.linear import mat_mul
from onnxjit.passes.pipeline import make_plan
from onnxjit.runtime.variant import Variant

TRIPLE, PROCESSORS = "aarch64-unknown-linux-gnu", ("cortex-a76", "neoverse-n1")
ITERATIONS = 200
# For each kernel: the operator, its attributes, and the shapes of its input and its weights.
KERNELS = {
    "matmul": (mat_mul, {}, (256, 256), (256, 256)),
    "depthwise 3x3": (conv, {"group": 64}, (1, 64, 58, 58), (64, 1, 3, 3)),
    "depthwise 5x5": (conv, {"group": 64}, (1, 64, 32, 32), (64, 1, 5, 5)),
    "winograd": (conv, {}, (1, 64, 30, 30), (64, 64, 3, 3)),
}
Loop = list[str]


def _innermost(listing: str) -> Iterator[Loop]:
    """The instructions of each loop that is one block."""
    for found in re.finditer(r"^(\.LBB\w+):((?:(?!^\.LBB).)*?\s\1)$", listing, re.MULTILINE | re.DOTALL):
        yield [line.strip() for line in found[2].splitlines() if re.match(r"\t[a-z]", line)]


def count(loop: Loop, pattern: str) -> int:
    return sum(bool(re.search(pattern, instruction)) for instruction in loop)


def vector_loops(kernel: str) -> list[Loop]:
    """The innermost loops that do vector arithmetic."""
    operator, attributes, x, w = KERNELS[kernel]
    weights, target = np.random.default_rng(0).random(w, np.float32), TARGETS["neon"]
    variant = Variant((("x", "float32", x),), False)
    graph = compiler.trace(variant, lambda inputs: [operator(inputs["x"], ir.constant(weights), **attributes)])
    module = Module(target)
    module.define(Entry(module, make_plan(graph, Selector(target, False))), export="entry")
    return [loop for loop in _innermost(assembly(module, TRIPLE)) if count(loop, r"^f(mla|add|sub|mul)\s+v")]


def spills(loop: Loop) -> int:
    return count(loop, "Spill|Reload")


def rate(loop: Loop, mca: str, processor: str) -> float:
    """Vector multiply-adds in each cycle."""
    source = "\n".join(line for line in loop if not line.startswith(("b.", "cbnz")))
    command = [mca, f"-mtriple={TRIPLE}", f"-mcpu={processor}", f"-iterations={ITERATIONS}"]
    report = subprocess.run(command, input=source, capture_output=True, text=True, check=True).stdout
    return count(loop, "^fmla") * ITERATIONS / int(report.split("Total Cycles:")[1].split()[0])


def main(mca: str = "llvm-mca") -> None:
    for kernel in KERNELS:
        loops = vector_loops(kernel)
        print(f"{kernel}: {len(loops)} inner loops, {sum(map(spills, loops))} spills and reloads")
    hottest = max(vector_loops("matmul"), key=lambda loop: count(loop, "^fmla"))
    independent = [f"fmla v{number}.4s, v30.4s, v31.4s" for number in range(24)]
    for processor in PROCESSORS:
        ours, peak = (rate(loop, mca, processor) for loop in (hottest, independent))
        print(f"matmul on {processor}: {ours:.2f} of {peak:.2f} multiply-adds a cycle, {ours / peak:.0%}")


if __name__ == "__main__":
    main(*sys.argv[1:])
