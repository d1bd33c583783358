#!/usr/bin/env python3
"""Measure the CPU time and the peak memory of opening a model, at N nodes and at ten times as many. Needs Linux.

A ratio of 10 is linear. Each figure comes from a new process, after a small model has paid for the imports.
"""

import argparse
import multiprocessing
import os
import time
from pathlib import Path

import numpy as np
import onnx

import onnxjit

# Name: (the input's shape, the shapes of a block's weights, a block from x to y). Each @ becomes the block's number.
NETWORKS = {
    "elementwise": (["n", 64], {"b": [64]}, "a@ = Add(x@, b@) t@ = Tanh(a@) y@ = Mul(t@, x@)"),
    # Half of its tensors are alive at once, as they are in a gradient.
    "wide": (["n", 64], {"b": [64]}, "a@ = Add(x@, b@) y@ = Softmax(a@)"),
    "convolutions": (
        ["n", 16, 14, 14],
        {"w": [16, 16, 3, 3], "v": [16, 16, 1, 1], "b": [16]},
        "c@ = Conv<pads=[1,1,1,1]>(x@, w@, b@) r@ = Relu(c@) d@ = Conv(r@, v@) s@ = Add(d@, x@) y@ = Relu(s@)",
    ),
    "transformer": (
        ["batch", "length", 32],
        {"wq": [32, 32], "wk": [32, 32], "wv": [32, 32], "wo": [32, 32], "g": [32]},
        """n@ = LayerNormalization(x@, g@) q@ = MatMul(n@, wq@) k@ = MatMul(n@, wk@) v@ = MatMul(n@, wv@)
        t@ = Transpose<perm=[0,2,1]>(k@) s@ = MatMul(q@, t@) p@ = Softmax(s@) a@ = MatMul(p@, v@)
        size@ = Shape(x@) r@ = Reshape(a@, size@) o@ = MatMul(r@, wo@) e@ = Gelu(o@) y@ = Add(e@, x@)""",
    ),
}


def network(name: str, nodes: int) -> bytes:
    shape, weights, block = NETWORKS[name]
    per_block = block.count(" = ") * (2 if name == "wide" else 1)
    blocks, rng = range(max(nodes // per_block, 1)), np.random.default_rng(0)
    body = " ".join(block.replace("y@", f"x{n + 1}").replace("@", str(n)) for n in blocks)
    last = f"x{len(blocks)}"
    if name == "wide":
        body += f" s{len(blocks)} = Neg({last})"
        for n in reversed(blocks):
            body += f" m{n} = Mul(s{n + 1}, x{n}) s{n} = Softmax(m{n})"
        last = "s0"
    kind = f"float[{', '.join(map(str, shape))}]"
    header = f'<ir_version: 10, opset_import: ["": 20]> g ({kind} x0) => ({kind} {last})'
    model = onnx.parser.parse_model(f"{header} {{ {body} }}")
    for n in blocks:
        for weight, sizes in weights.items():
            values = rng.standard_normal(sizes, np.float32)
            model.graph.initializer.append(onnx.numpy_helper.from_array(values, f"{weight}{n}"))
    return model.SerializeToString()


def megabytes(field: str) -> float:
    return int(Path("/proc/self/status").read_text().split(f"{field}:")[1].split()[0]) / 1024


def cost(small: bytes, model: bytes) -> tuple[float, float]:
    onnxjit.InferenceSession(small)
    seconds, memory = time.process_time(), megabytes("VmRSS")
    onnxjit.InferenceSession(model)
    return time.process_time() - seconds, megabytes("VmHWM") - memory


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=NETWORKS, help=", ".join(NETWORKS))
    parser.add_argument("--nodes", type=int, default=500)
    given = parser.parse_args()
    os.environ["ONNXJIT_CACHE_MB"] = "0"
    for name in given.names:
        with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
            costs = [pool.apply(cost, (network(name, 1), network(name, n * given.nodes))) for n in (1, 10)]
        pairs = zip(*costs, ("s", "MB"), strict=True)
        print(f"{name:14}", *(f"{a:7.2f} -> {b:7.2f} {unit} ({b / a:4.1f}x)" for a, b, unit in pairs), flush=True)


if __name__ == "__main__":
    main()
