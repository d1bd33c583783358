#!/usr/bin/env python3
"""Time forward plus backward beside PyTorch, for every weight, and check the gradients against it."""

import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from cases import normal
from sources import CACHE, timm_network

import onnxjit


class Block(torch.nn.Sequential):
    def __init__(self) -> None:
        super().__init__(torch.nn.Conv2d(64, 64, 3, padding=1, groups=2), torch.nn.GroupNorm(4, 64), torch.nn.SiLU())


class MiniLM(torch.nn.Module):
    def __init__(self) -> None:
        from transformers import AutoModel

        super().__init__()
        self.model = AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2", add_pooling_layer=False)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        return self.model(tokens)[0]


CASES: dict[str, tuple[Callable[[], Any], np.ndarray]] = {
    "resnet18": (lambda: timm_network("resnet18.a1_in1k"), normal(4, 3, 224, 224)),
    "mobilenetv3": (lambda: timm_network("mobilenetv3_large_100.ra_in1k"), normal(4, 3, 224, 224)),
    "minilm": (MiniLM, np.random.default_rng(0).integers(1000, 20000, (4, 64))),
    "block": (Block, normal(4, 64, 56, 56)),
}


def steps(name: str) -> tuple[Callable[[], list[np.ndarray]], Callable[[], list[np.ndarray]]]:
    """Ours and PyTorch's, each giving the gradient of every weight. BatchNorm uses its running statistics."""
    torch.manual_seed(0)
    build, x = CASES[name]
    module, path = build().eval(), CACHE / f"gradients-{name}.onnx"
    if not path.exists():  # unfolded and unshared, so that each parameter stays an initializer under its own name
        CACHE.mkdir(parents=True, exist_ok=True)
        options = {"do_constant_folding": False, "dynamo": False, "opset_version": 17}
        torch.onnx.export(module, (torch.from_numpy(x),), path, input_names=["x"], output_names=["y"], **options)
    session, weights = onnxjit.InferenceSession(path), dict(module.named_parameters())
    upstream = normal(*session.run(None, {"x": x})[0].shape)

    def ours() -> list[np.ndarray]:
        return list(session.vjp({"x": x}, {"y": upstream}, wrt=list(weights)).values())

    def theirs() -> list[np.ndarray]:
        found = torch.autograd.grad(module(torch.from_numpy(x)), list(weights.values()), torch.from_numpy(upstream))
        return [gradient.numpy() for gradient in found]

    return ours, theirs


def milliseconds(step: Callable[[], object]) -> float:
    time.sleep(0.25)  # lets the other engine's threads stop spinning
    times, end = list[float](), time.perf_counter() + 0.3
    while time.perf_counter() < end or len(times) < 3:
        start = time.perf_counter()
        step()
        times.append(time.perf_counter() - start)
    return statistics.median(times) * 1e3


def main() -> None:
    ratios = []
    for name in sys.argv[1:] or CASES:
        ours, theirs = steps(name)
        got, want = (np.concatenate([gradient.ravel() for gradient in step()]) for step in (ours, theirs))
        rounds = np.array([(milliseconds(ours), milliseconds(theirs)) for _ in range(3)])
        ratios.append(np.median(rounds[:, 1] / rounds[:, 0]))
        error, (a, b) = np.linalg.norm(got - want) / np.linalg.norm(want), np.median(rounds, 0)
        print(f"{name:12} onnxjit {a:8.2f} ms  PyTorch {b:8.2f} ms  {ratios[-1]:.2f}x  error {error:.0e}", flush=True)
    print(f"geometric mean: {statistics.geometric_mean(ratios):.2f}x PyTorch")


if __name__ == "__main__":
    main()
