"""Models that onnxruntime's optimiser and quantisers have rewritten: `race.py --cases optimized`."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from cases import MINILM, Case, Feed, integers, normal, tokens
from sources import CACHE, Source

LAYERS, HEADS, HEAD_SIZE = 6, 12, 64  # of DistilGPT2
CACHED = [f"{kind}{layer}" for layer in range(LAYERS) for kind in ("key", "value")]


def made(name: str, write: Callable[[Path], None]) -> Source:
    def fetch() -> Path:
        path = CACHE / "optimized" / f"{name}.onnx"
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            write(path.with_suffix(".part.onnx"))
            path.with_suffix(".part.onnx").rename(path)
        return path

    return fetch


def fuse_bert(source: Path, path: Path, heads: int, hidden: int, **options: Any) -> None:
    from onnxruntime.transformers.optimizer import optimize_model

    optimize_model(str(source), "bert", heads, hidden, **options).save_model_to_file(str(path))


def to_float16(source: Path, path: Path) -> None:
    import onnx
    from onnxruntime.transformers.float16 import convert_float_to_float16

    onnx.save(convert_float_to_float16(onnx.load(source), keep_io_types=True), path)


def to_int8(source: Path, path: Path) -> None:
    from onnxruntime.quantization import quantize_dynamic

    # With the full range, onnxruntime's sums saturate on some processors.
    quantize_dynamic(source, path, op_types_to_quantize=["MatMul", "Attention"], per_channel=True, reduce_range=True)


def to_int4(source: Path, path: Path, **options: Any) -> None:
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    quantizer = MatMulNBitsQuantizer(str(source), **{"block_size": 32, "is_symmetric": True, **options})
    quantizer.process()
    quantizer.model.save_model_to_file(str(path))


def gpt2_step(gpt2: Any, ids: Any, *past: Any) -> tuple[Any, ...]:
    """The next token's logits, and the longer cache. The library's own layers export as Gemm, which no tool takes."""
    import torch

    def linear(layer: Any, x: Any) -> Any:
        return x @ layer.weight + layer.bias

    places = torch.arange(past[0].shape[2] + ids.shape[1])
    positions, present = places[past[0].shape[2] :], []
    hidden = torch.where(places <= positions[:, None], 0.0, -1e4)
    x = gpt2.transformer.wte(ids) + gpt2.transformer.wpe(positions)
    for block, keys, values in zip(gpt2.transformer.h, past[::2], past[1::2], strict=True):
        parts = linear(block.attn.c_attn, block.ln_1(x)).split(HEADS * HEAD_SIZE, -1)
        q, k, v = (part.reshape(*ids.shape, HEADS, HEAD_SIZE).transpose(1, 2) for part in parts)
        k, v = torch.cat([keys, k], 2), torch.cat([values, v], 2)
        present += [k, v]
        mixed = (q @ k.transpose(2, 3) * HEAD_SIZE**-0.5 + hidden).softmax(-1) @ v
        x = x + linear(block.attn.c_proj, mixed.transpose(1, 2).reshape(*ids.shape, HEADS * HEAD_SIZE))
        x = x + linear(block.mlp.c_proj, block.mlp.act(linear(block.mlp.c_fc, block.ln_2(x))))
    return gpt2.lm_head(gpt2.transformer.ln_f(x[:, -1:])), *present


def export_gpt2(path: Path) -> None:
    import torch
    from transformers import GPT2LMHeadModel

    gpt2 = GPT2LMHeadModel.from_pretrained("distilbert/distilgpt2").eval()
    gpt2.lm_head.weight = torch.nn.Parameter(gpt2.lm_head.weight.clone())  # so that it is stored as a product's operand
    gpt2.forward = lambda *inputs: gpt2_step(gpt2, *inputs)
    feed, outputs = decoding(2, 3), ["logits", *(f"new_{name}" for name in CACHED)]
    axes = {"ids": {0: "batch", 1: "length"}} | {name: {0: "batch", 2: "past"} for name in CACHED}
    names = {"input_names": [*feed], "output_names": outputs, "dynamic_axes": axes}
    torch.onnx.export(gpt2, tuple(map(torch.from_numpy, feed.values())), path, dynamo=False, opset_version=17, **names)


def decoding(length: int, past: int) -> Feed:
    cache = normal(len(CACHED), 1, HEADS, past, HEAD_SIZE, scale=0.5)
    return {"ids": integers(0, 50257, 1, length), **dict(zip(CACHED, cache, strict=True))}


MINILM_FUSED = made("minilm", lambda path: fuse_bert(MINILM(), path, 12, 384))
GPT2 = made("gpt2", export_gpt2)
ONE_TOKEN = [decoding(1, 64)]

CASES = {
    "minilm-fused": Case(MINILM_FUSED, [tokens(1, 128)]),
    "minilm-fused-mixed": Case(MINILM_FUSED, [tokens(n, t) for n, t in [(1, 7), (1, 23), (4, 31)]]),
    "gpt2-float32": Case(GPT2, ONE_TOKEN),
    # The engines round to float16, and to 8 bits, at different points.
    "gpt2-float16": Case(made("gpt2-float16", lambda path: to_float16(GPT2(), path)), ONE_TOKEN, tolerance=5e-3),
    "gpt2-int8": Case(made("gpt2-int8", lambda path: to_int8(GPT2(), path)), ONE_TOKEN, tolerance=0.15),
    "gpt2-int4": Case(made("gpt2-int4", lambda path: to_int4(GPT2(), path)), ONE_TOKEN),
}
