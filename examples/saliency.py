"""Which pixels decide ResNet-18's answer: `python examples/saliency.py [photo] [--output saliency.png]`.

It needs the `demo` extra, and downloads 47 MB of weights once. Without a photo it draws a tennis ball.
"""

import argparse

import numpy as np
from huggingface_hub import hf_hub_download
from PIL import Image, ImageDraw, ImageFilter, ImageOps
from safetensors.numpy import load_file

from onnxjit import grad, jit, ops

SIZE = 224
BALL = (100, 30, 200, 130)
MEAN, DEVIATION = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])  # of ImageNet's pixels


def resnet18(weights, pixels):
    def layer(x, conv, norm, stride=1):
        w = weights[f"{conv}.weight"]
        y = ops.conv(x, w, strides=[stride] * 2, pads=[w.shape[-1] // 2] * 4)
        parts = ("weight", "bias", "running_mean", "running_var")
        return ops.batch_normalization(y, *(weights[f"{norm}.{part}"] for part in parts))

    x = ((pixels - MEAN) / DEVIATION).transpose(0, 3, 1, 2)
    x = ops.max_pool(ops.relu(layer(x, "conv1", "bn1", 2)), kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for block in (f"layer{stage}.{number}" for stage in range(1, 5) for number in range(2)):
        shrinks = f"{block}.downsample.0.weight" in weights
        y = ops.relu(layer(x, f"{block}.conv1", f"{block}.bn1", 2 if shrinks else 1))
        skip = layer(x, f"{block}.downsample.0", f"{block}.downsample.1", 2) if shrinks else x
        x = ops.relu(layer(y, f"{block}.conv2", f"{block}.bn2") + skip)
    return x.mean((2, 3)) @ weights["fc.weight"].T + weights["fc.bias"]


def tennis_ball():
    picture = Image.new("RGB", (SIZE, SIZE), (60, 100, 150))
    pen, (left, top, right, bottom) = ImageDraw.Draw(picture), BALL
    pen.ellipse(BALL, (205, 225, 60))
    pen.arc((left - 65, top, right - 65, bottom), -49, 49, "white", 5)
    pen.arc((left + 65, top, right + 65, bottom), 131, 229, "white", 5)
    return picture.filter(ImageFilter.GaussianBlur(1))


def main(photo, output):
    weights = load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
    picture = ImageOps.fit(Image.open(photo).convert("RGB"), (SIZE, SIZE)) if photo else tennis_ball()
    pixels = np.asarray(picture, np.float32)[None] / 255

    scores = jit(lambda pixels: ops.softmax(resnet18(weights, pixels)))(pixels)[0]
    label = scores.argmax()
    print(f"ImageNet class {label}, with probability {scores[label]:.2f}")

    # One gradient is speckled, so average over noisy copies of the picture.
    slope = grad(lambda pixels: resnet18(weights, pixels)[0, label])
    noises = np.random.default_rng(0).normal(0, 0.05, (16, *pixels.shape)).astype(np.float32)
    heat = sum(slope(pixels + noise)[0] ** 2 for noise in noises).sum(-1)
    heat = np.minimum(heat / np.quantile(heat, 0.99), 1)

    glow = np.clip(3 * heat[..., None] - [0, 1, 2], 0, 1)
    panels = np.hstack([pixels[0], glow, 0.35 * pixels[0] + 0.65 * glow])
    Image.fromarray((255 * panels).astype(np.uint8)).save(output)
    print(f"saved {output}")
    return heat


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photo", nargs="?")
    parser.add_argument("--output", default="saliency.png")
    main(**vars(parser.parse_args()))
