"""The networks that `gpu.py` times, in plain PyTorch. Each function gives a module and its input."""

from collections.abc import Callable

import torch
from torch import nn

Example = tuple[nn.Module, torch.Tensor]


class Joined(nn.Module):
    """`join` of two branches on one input."""

    def __init__(self, body: nn.Module, other: nn.Module | None = None, join: Callable = torch.add) -> None:
        super().__init__()
        self.body, self.other, self.join = body, other or nn.Identity(), join

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.join(self.body(x), self.other(x))


def conv(
    channels: int, filters: int, taps: int = 1, stride: int = 1, groups: int = 1, then: type = nn.Identity
) -> nn.Module:
    """With a bias in place of BatchNorm, which deployment folds away."""
    layer = nn.Conv2d(channels, filters, taps, stride, taps // 2, groups=groups)
    nn.init.kaiming_normal_(layer.weight, nonlinearity="linear")
    return nn.Sequential(layer, then())


def resnet50(batch: int, is_tiny: bool) -> Example:
    layers, channels = [conv(3, 64, 7, 2, then=nn.ReLU), nn.MaxPool2d(3, 2, 1)], 64
    for width, blocks in [(8, 1)] if is_tiny else [(64, 3), (128, 4), (256, 6), (512, 3)]:
        for block in range(blocks):
            stride = 2 if block == 0 and width > 64 else 1
            narrow = conv(channels, width, then=nn.ReLU), conv(width, width, 3, stride, then=nn.ReLU)
            shortcut = None if block else conv(channels, 4 * width, 1, stride)
            layers += [Joined(nn.Sequential(*narrow, conv(width, 4 * width)), shortcut), nn.ReLU()]
            channels = 4 * width
    module = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, 1000))
    return module, torch.randn(batch, 3, *[16 if is_tiny else 224] * 2)


# MobileNetV3-Large: taps, expanded width, filters, squeezed width or 0, stride
_INVERTED = [
    *[(3, 16, 16, 0, 1), (3, 64, 24, 0, 2), (3, 72, 24, 0, 1), (5, 72, 40, 24, 2), *[(5, 120, 40, 32, 1)] * 2],
    *[(3, 240, 80, 0, 2), (3, 200, 80, 0, 1), *[(3, 184, 80, 0, 1)] * 2, (3, 480, 112, 120, 1), (3, 672, 112, 168, 1)],
    *[(5, 672, 160, 168, 2), *[(5, 960, 160, 240, 1)] * 2],
]


def mobilenetv3(batch: int, is_tiny: bool) -> Example:
    layers, channels = [conv(3, 16, 3, 2, then=nn.Hardswish)], 16
    for number, (taps, wide, filters, squeezed, stride) in enumerate(_INVERTED[3:4] if is_tiny else _INVERTED):
        activation = nn.ReLU if number < 6 else nn.Hardswish
        steps = [conv(channels, wide, then=activation)] * (wide != channels)
        steps.append(conv(wide, wide, taps, stride, wide, activation))
        if squeezed:
            gate = conv(wide, squeezed, then=nn.ReLU), conv(squeezed, wide, then=nn.Hardsigmoid)
            steps.append(Joined(nn.Sequential(nn.AdaptiveAvgPool2d(1), *gate), join=torch.mul))
        body = nn.Sequential(*steps, conv(wide, filters))
        layers.append(Joined(body) if (stride, channels) == (1, filters) else body)
        channels = filters
    wide, top = (32, 32) if is_tiny else (960, 1280)
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(wide, top), nn.Hardswish(), nn.Linear(top, 1000)
    module = nn.Sequential(*layers, conv(channels, wide, then=nn.Hardswish), *head)
    return module, torch.randn(batch, 3, *[8 if is_tiny else 224] * 2)


class Attention(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads, self.parts = heads, nn.ModuleList(nn.Linear(width, width) for _ in range(4))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        """Over the tokens of a sentence, or the pixels of an image."""
        tokens = x.flatten(2).transpose(1, 2) if x.ndim == 4 else x
        q, k, v = (part(tokens).reshape(*tokens.shape[:2], self.heads, -1).transpose(1, 2) for part in self.parts[:3])
        y = self.parts[3](nn.functional.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2))
        return y.transpose(1, 2).reshape(x.shape) if x.ndim == 4 else y


def bert(batch: int, is_tiny: bool) -> Example:
    """BERT-base's encoder on 128 tokens."""
    width, heads, blocks, length = (32, 2, 1, 8) if is_tiny else (768, 12, 12, 128)
    layers: list[nn.Module] = []
    for _ in range(blocks):
        mixing = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))
        layers += [Joined(Attention(width, heads)), nn.LayerNorm(width), Joined(mixing), nn.LayerNorm(width)]
    return nn.Sequential(*layers), torch.randn(batch, length, width)


def vae(batch: int, is_tiny: bool) -> Example:
    """Stable Diffusion's decoder, to an image of 256 by 256."""
    widths, blocks, groups = ((16, 16), 1, 4) if is_tiny else ((512, 512, 256, 128), 3, 32)

    def activated(channels: int, filters: int) -> nn.Module:
        return nn.Sequential(nn.GroupNorm(groups, channels, 1e-6), nn.SiLU(), conv(channels, filters, 3))

    def residual(channels: int, filters: int) -> nn.Module:
        body = nn.Sequential(activated(channels, filters), activated(filters, filters))
        return Joined(body, None if channels == filters else conv(channels, filters))

    channels = widths[0]
    attention = Joined(nn.Sequential(nn.GroupNorm(groups, channels, 1e-6), Attention(channels, 1)))
    layers = [conv(4, 4), conv(4, channels, 3), residual(channels, channels), attention, residual(channels, channels)]
    for level, width in enumerate(widths):
        if level:
            layers += [nn.Upsample(scale_factor=2), conv(channels, channels, 3)]
        layers += [residual(width if block else channels, width) for block in range(blocks)]
        channels = width
    return nn.Sequential(*layers, activated(channels, 3)), torch.randn(batch, 4, *[2 if is_tiny else 32] * 2)


NETWORKS = {function.__name__: function for function in (resnet50, mobilenetv3, bert, vae)}
