#!/usr/bin/env python3
"""Time direct calls of `onnxjit.ops` beside PyTorch, on tiny and on large arrays."""

import functools

import numpy as np
import torch
from cases import integers, normal
from gradients import milliseconds
from torch.nn import functional

from onnxjit import ops

# Name: (the small and the large arguments, ours, PyTorch's)
IMAGES = (1, 8, 4, 4), (8, 64, 112, 112)
CASES = {
    "hard_sigmoid": (
        [[normal(*s)] for s in IMAGES],
        lambda x: ops.hard_sigmoid(x, alpha=1 / 6),
        functional.hardsigmoid,
    ),
    "swish": ([[normal(*s)] for s in IMAGES], ops.swish, functional.silu),
    "add": ([[normal(*s), normal(*s)] for s in IMAGES], ops.add, torch.add),
    "softmax": ([[normal(*s)] for s in IMAGES], ops.softmax, lambda x: torch.softmax(x, -1)),
    "group_normalization": (
        [[normal(*s), normal(s[1]), normal(s[1])] for s in IMAGES],
        lambda x, scale, bias: ops.group_normalization(x, scale, bias, num_groups=4),
        lambda x, scale, bias: functional.group_norm(x, 4, scale, bias),
    ),
    "conv": (
        [[normal(*s), normal(s[1], s[1] // 2, 3, 3)] for s in IMAGES],
        lambda x, w: ops.conv(x, w, group=2, pads=[1, 1, 1, 1]),
        lambda x, w: functional.conv2d(x, w, groups=2, padding=1),
    ),
    "gemm": ([[normal(n, 2 * n), normal(2 * n, 2 * n)] for n in (4, 512)], ops.gemm, torch.matmul),
    "gather_nd": (
        [[normal(n, n), integers(0, n, n * n // 4, 2)] for n in (8, 1024)],
        ops.gather_nd,
        lambda x, at: x[at[:, 0], at[:, 1]],
    ),
}

for name, (sizes, ours, theirs) in CASES.items():
    line = f"{name:20}"
    for arrays in sizes:
        tensors = [torch.from_numpy(array) for array in arrays]
        torch.testing.assert_close(torch.from_numpy(ours(*arrays)), theirs(*tensors), rtol=1e-3, atol=1e-3)
        calls = functools.partial(ours, *arrays), functools.partial(theirs, *tensors)
        a, b = np.median([[*map(milliseconds, calls)] for _ in range(3)], axis=0)
        line += f"  onnxjit {a * 1e3:9.1f} us  PyTorch {b * 1e3:9.1f} us  {b / a:5.2f}x"
    print(line, flush=True)
