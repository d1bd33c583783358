"""What a stage is called, and how much it computes and moves, for profiles."""

import math
from typing import Any

from onnxjit.ir import Dim, dims
from onnxjit.ir.plan import Kernel, Stage, reads
from onnxjit.ir.scalar import Buffer, Load, Lookup, walk


def describe(stage: Stage) -> dict[str, Any]:
    kind = "+".join(kernel.kind for kernel in stage.kernels)
    operands = ", ".join(str(list(operand.shape)) for kernel in stage.kernels for operand in kernel.operands)
    nodes = list(dict.fromkeys(origin for kernel in stage.kernels for origin in kernel.origins))
    return {"name": f"{kind}({operands}) -> {list(stage.kernels[-1].output.shape)}", "kind": kind, "nodes": nodes}


def _multiply_adds(kernel: Kernel) -> Dim:
    shapes, results, attrs = [x.shape for x in kernel.operands], kernel.output.shape, kernel.attrs
    match kernel.kind:
        case "contract":
            return dims.product((*results, *shapes[0][-attrs["depth_rank"] :]))
        case "winograd":
            method = attrs["method"]
            tiles = method.grid(results[1:-1], attrs["dilations"])
            return dims.product((results[0], *tiles, method.planes, shapes[1][1] // method.taps, results[-1]))
        case "window" if len(shapes) > 1:
            return dims.product(results) * math.prod(attrs["kernel"]) * attrs.get("group", 1)
        case "attention":
            return (dims.product(shapes[0]) + dims.product(results)) * shapes[2][-2]
        case "recurrent":
            return shapes[0][0] * shapes[0][2] * sum(map(dims.product, shapes[4:]))
    return 0


def operations(stage: Stage) -> Dim:
    """The arithmetic of the products that the stage really does: a Winograd tile counts its own."""
    return 2 * sum(map(_multiply_adds, stage.kernels))


def traffic(stage: Stage) -> Dim:
    """The bytes that it reads and writes, each counted once. A gather reads only what it picks."""
    sizes: dict[Buffer, Dim] = {buffer: buffer.bytes for buffer in reads(stage)}
    for access in (access for kernel in stage.kernels for access in (*kernel.operands, kernel.output)):
        for load in walk(*(scalar.body for scalar in walk(access.value) if isinstance(scalar, Lookup))):
            if isinstance(load, Load) and load.buffer in sizes:
                sizes[load.buffer] = dims.minimum(load.buffer.bytes, dims.product(access.shape) * load.dtype.itemsize)
    last = stage.kernels[-1]
    return sum(sizes.values()) + dims.product(last.output.shape) * last.writes().dtype.itemsize
