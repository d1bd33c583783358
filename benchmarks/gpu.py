"""Time one row of the CUDA table beside PyTorch, eager and compiled with CUDA graphs: `make gpu-bench CASE=resnet50`.

Models are float16, randomly initialised and exported on the spot, and every engine reads and writes device memory.
`--rehearse` runs a tiny version in Triton's interpreter, which checks this script and measures nothing of interest.
"""

import argparse
import functools
import io
import os
import statistics
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
import torch
from gpu_models import NETWORKS

import onnxjit

CUDA = "CUDAExecutionProvider"
TOLERANCE = 1e-2  # of |ours - reference| / |reference|, where the reference is computed in float32
Work = tuple[bytes, Callable[..., torch.Tensor], list[torch.Tensor], torch.Tensor]  # model, peer, inputs, reference


def network(name: str, batch: int, device: str, is_tiny: bool) -> Work:
    module, x = NETWORKS[name](batch, is_tiny)
    module, x, exported = module.half().float().eval().to(device), x.half().to(device), io.BytesIO()
    reference = torch.cat([module(part.float()) for part in x.split(4)])
    torch.onnx.export(module.half(), (x,), exported, input_names=["x0"], opset_version=20, dynamo=False)
    return exported.getvalue(), module.to(memory_format=torch.channels_last), [x], reference


def operator(body: str, peer: Callable[..., torch.Tensor], inputs: list[torch.Tensor]) -> Work:
    kinds = ("float16" if x.is_floating_point() else "int64" for x in inputs)
    declared = ", ".join(f"{kind}{list(x.shape)} x{n}" for n, (kind, x) in enumerate(zip(kinds, inputs, strict=True)))
    text = f'<ir_version: 10, opset_import: ["": 24]> g ({declared}) => (float16[] y) {{ {body} }}'
    reference = peer(*(x.float() if x.is_floating_point() else x for x in inputs))
    return onnx.parser.parse_model(text).SerializeToString(), peer, inputs, reference


def operators(device: str, is_tiny: bool) -> dict[str, Callable[[], Work]]:
    side, batch, pixels = (32, 1, 4) if is_tiny else (4096, 64, 128)
    f, normal = torch.nn.functional, functools.partial(torch.randn, dtype=torch.float16, device=device)
    return {
        "gemm": lambda: operator(
            "p = Gemm<transB=1>(x0, x1, x2) y = Relu(p)",
            lambda a, b, c: f.linear(a, b, c).relu(),
            [normal(side, side), normal(side, side), normal(side)],
        ),
        "hardsigmoid": lambda: operator(
            "y = HardSigmoid<alpha=0.16666667>(x0)", f.hardsigmoid, [normal(batch, 128, pixels, pixels)]
        ),
        "groupnorm": lambda: operator(
            "n = GroupNormalization<num_groups=32>(x0, x1, x2) y = Swish(n)",
            lambda x, scale, bias: f.silu(f.group_norm(x, 32, scale, bias)),
            [normal(batch, 128, pixels, pixels), normal(128), normal(128)],
        ),
        "gathernd": lambda: operator(
            "y = GatherND(x0, x1)",
            lambda x, at: x[at[:, 0], at[:, 1]],
            [normal(4 * pixels, 4 * pixels, 512), torch.randint(4 * pixels, (batch * side, 2), device=device)],
        ),
    }


def ours(model: bytes, inputs: list[torch.Tensor], output: torch.Tensor) -> Callable[[], None]:
    """The interpreter's device memory is the host's, so addresses serve in a rehearsal too."""
    session = onnxjit.InferenceSession(model, providers=[CUDA])
    if session.get_providers()[0] != CUDA:
        raise SystemExit("the CUDA provider is unavailable")
    binding = session.io_binding()
    for number, x in enumerate(inputs):
        dtype = np.float16 if x.is_floating_point() else np.int64
        binding.bind_input(f"x{number}", "cuda", 0, dtype, x.shape, x.data_ptr())
    binding.bind_output(session.get_outputs()[0].name, "cuda", 0, np.float16, output.shape, output.data_ptr())
    return lambda: session.run_with_iobinding(binding)


def seconds(call: Callable[[], Any], is_rehearsal: bool) -> float:
    """The median time until the result is ready, launching included."""
    times, (warming, timed) = [], (0, 1) if is_rehearsal else (10, 50)
    for _ in range(warming + timed):
        start = time.perf_counter()
        call()
        if not is_rehearsal:
            torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return statistics.median(times[warming:])


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", choices=[*NETWORKS, *(f"{name}-32" for name in NETWORKS), *operators("cpu", True)])
    parser.add_argument("--rehearse", action="store_true")
    case, is_rehearsal = vars(parser.parse_args()).values()
    device, (name, _, batch) = "cpu" if is_rehearsal else "cuda", case.partition("-")
    if is_rehearsal:
        os.environ["ONNXJIT_CUDA_INTERPRETER"] = "1"
    torch.manual_seed(0)
    torch.backends.cudnn.benchmark, torch.backends.cudnn.allow_tf32 = True, False
    if name in NETWORKS:
        model, peer, inputs, reference = network(name, int(batch or 1), device, is_rehearsal)
    else:
        model, peer, inputs, reference = operators(device, is_rehearsal)[name]()
    output = torch.full(reference.shape, torch.nan, dtype=torch.float16, device=device)
    ahead = seconds(ours(model, inputs, output), is_rehearsal)
    error = ((output.float() - reference).norm() / reference.norm()).item()
    print(f"{case} on {device if is_rehearsal else torch.cuda.get_device_name()}, relative error {error:.1e}")
    if not error <= TOLERANCE:
        raise SystemExit("the result is wrong")
    print(f"{'onnxjit':16}{ahead * 1e3:10.3f} ms", flush=True)
    compiled = torch.compile(peer, **({"backend": "eager"} if is_rehearsal else {"mode": "reduce-overhead"}))
    peers = {"PyTorch eager": lambda: peer(*inputs), "torch.compile": lambda: compiled(*inputs)}
    if name not in (*NETWORKS, "gemm"):  # these read and write as many bytes as a copy of their output
        peers["a copy"] = functools.partial(torch.empty_like(output).copy_, output)
    for label, call in peers.items():
        theirs = seconds(call, is_rehearsal)
        print(f"{label:16}{theirs * 1e3:10.3f} ms   onnxjit runs at {theirs / ahead:.2f}x its speed", flush=True)


if __name__ == "__main__":
    main()
