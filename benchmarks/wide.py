"""Architectures, sizes and operators that the engine was not tuned on: `race.py --cases wide`."""

from typing import Any

import numpy as np
from cases import CASES as TUNED
from cases import MINILM, Case, integers, normal, tokens
from sources import exported, hub, timm_model, timm_network, written

CASES: dict[str, Case] = {}
IMAGE = (1, 3, 224, 224)


def network(name: str, build: Any, *shapes: tuple[int, ...], call: Any = lambda m, *x: m(*x)) -> None:
    feed = {f"x{number}": normal(*shape) for number, shape in enumerate(shapes)}
    CASES[name] = Case(exported(name, build, list(shapes), call), [feed])


def operator(name: str, body: str, weights: dict[str, Any] | None = None, result: str = "float", **feed: Any) -> None:
    types = {"float32": "float", "int64": "int64"}
    inputs = ", ".join(f"{types[v.dtype.name]}{list(v.shape)} {k}" for k, v in feed.items())
    constants = {key: np.asarray(value) for key, value in (weights or {}).items()}
    CASES[name] = Case(written(name, f"({inputs}) => ({result}[] y) {{ {body} }}", **constants), [feed])


def transformer(kind: str, repository: str) -> Any:
    def build() -> Any:
        import transformers

        return getattr(transformers, kind).from_pretrained(repository)

    return build


def unet() -> Any:
    from diffusers import UNet2DModel

    return UNet2DModel(block_out_channels=(64, 128, 128, 256), layers_per_block=1)


def detr() -> Any:
    from transformers import DetrConfig, DetrForObjectDetection, ResNetConfig

    return DetrForObjectDetection(DetrConfig(backbone_config=ResNetConfig(out_features=["stage4"])))


def gru() -> Any:
    import torch

    return torch.nn.GRU(200, 300, num_layers=2)


for model in ("vit_small_patch16_224", "convnext_tiny", "regnety_016", "densenet121", "resnext50_32x4d"):
    CASES[model] = Case(timm_model(model, pretrained=False), [{"x0": normal(*IMAGE)}])
CASES["swin"] = Case(timm_model("swin_tiny_patch4_window7_224", pretrained=False), [{"x0": normal(*IMAGE)}])
network("unet", unet, (1, 3, 64, 64), call=lambda m, x: m(x, 5).sample)
network("gru", gru, (60, 3, 200), call=lambda m, x: m(x)[0])
network("wav2vec2", transformer("Wav2Vec2Model", "facebook/wav2vec2-base-960h"), (1, 32000), call=lambda m, x: m(x)[0])
network(
    "t5", transformer("T5EncoderModel", "google-t5/t5-small"), (2, 77, 512), call=lambda m, x: m(inputs_embeds=x)[0]
)
network("detr", detr, (1, 3, 400, 533), call=lambda m, x: m(x).logits)
# Only its time counts. It takes the phase of values near 0, so onnxruntime's own optimisation levels differ by 0.8.
CASES["kokoro"] = Case(
    hub("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"),
    [{"input_ids": integers(1, 100, 1, 20), "style": normal(1, 256, scale=0.1), "speed": np.ones(1, np.float32)}],
    tolerance=np.inf,
)

for name, model, shape in [
    ("resnet18-batch8", "resnet18", (8, 3, 224, 224)),
    ("mobilenet-batch32", "mobilenetv3_large_100", (32, 3, 224, 224)),
    ("resnet18-odd", "resnet18", (3, 3, 131, 277)),
    ("mixnet-odd", "mixnet_s", (1, 3, 197, 211)),
    ("efficientnet-large", "efficientnet_b0", (1, 3, 720, 720)),
]:
    network(name, lambda model=model: timm_network(model, pretrained=False), shape)
CASES["ocr-detect-large"] = Case(TUNED["ocr-detect"].model, [{"x": normal(1, 3, 1760, 2336)}], tolerance=1e-3)
CASES["minilm-batch"] = Case(MINILM, [tokens(32, 40)])
CASES["minilm-long"] = Case(MINILM, [tokens(1, 512)])
CASES["minilm-short"] = Case(MINILM, [tokens(1, 3)])

PICTURE, MATRIX = normal(1, 32, 128, 128), normal(1024, 2048)
operator("transpose", "y = Transpose(x)", x=MATRIX)
operator("transpose-channels", "y = Transpose<perm = [0, 2, 3, 1]>(x)", x=PICTURE)
operator("transpose-rgb", "y = Transpose<perm = [0, 3, 1, 2]>(x)", x=normal(1, 640, 640, 3))
for mode in ("nearest", "linear", "cubic"):
    operator(f"resize-{mode}", f'y = Resize<mode = "{mode}">(x, "", s)', {"s": np.float32([1, 1, 2, 2])}, x=PICTURE)
operator("gridsample", "y = GridSample(x, g)", x=PICTURE, g=normal(1, 128, 128, 2, scale=0.5))
operator("topk", "y, at = TopK(x, k)", {"k": [10]}, x=normal(16, 50000))
operator("topk-all", "y, at = TopK(x, k)", {"k": [2048]}, x=normal(64, 2048))
operator("argmax", "y = ArgMax<axis = 1>(x)", result="int64", x=MATRIX)
operator("softmax-channels", "y = Softmax<axis = 1>(x)", x=PICTURE)
operator("maxpool", "y = MaxPool<kernel_shape = [3, 3], strides = [2, 2]>(x)", x=PICTURE)
operator("matmul-fed", "y = MatMul(x, z)", x=normal(8, 200, 300), z=normal(8, 300, 100))
operator("matmul-fed-transposed", "y = Gemm<transA = 1, transB = 1>(x, z)", x=normal(512, 300), z=normal(400, 512))
operator("matvec", "y = MatMul(x, z)", x=MATRIX, z=normal(2048))
operator("einsum", 'y = Einsum<equation = "bhid,bhjd->bhij">(x, z)', x=normal(2, 8, 128, 64), z=normal(2, 8, 128, 64))
for axis in range(4):
    operator(f"max-4d-{axis}", "y = ReduceMax(x, a)", {"a": [axis]}, x=normal(9, 33, 65, 127))
for axis in (0, 1):
    operator(f"sum-{axis}", "y = ReduceSum(x, a)", {"a": [axis]}, x=MATRIX)
    operator(f"cumsum-{axis}", "y = CumSum(x, a)", {"a": axis}, x=MATRIX)
operator("scatter", "y = ScatterElements<axis = 1>(x, i, u)", x=MATRIX, i=integers(0, 2048, 1024, 1), u=normal(1024, 1))
operator("scatter-rows", "y = ScatterND(x, i, u)", x=MATRIX, i=np.arange(0, 1024, 2)[:, None], u=normal(512, 2048))
operator("nonzero", "p = Greater(x, t) y = NonZero(p)", {"t": np.float32(1)}, result="int64", x=normal(512, 512))
operator("stft", 'y = STFT(x, hop, "", size)', {"hop": 128, "size": 512}, x=normal(1, 48000, 1))
operator("dft", "y = DFT(x)", x=normal(64, 4096, 2))
operator(
    "nms",
    "y = NonMaxSuppression<center_point_box = 1>(x, s, most, overlap, least)",
    {"most": [100], "overlap": np.float32([0.5]), "least": np.float32([1])},
    result="int64",
    x=np.abs(normal(1, 8000, 4)),
    s=normal(1, 10, 8000),
)
