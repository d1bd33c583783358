"""Small PyTorch models, each with inputs for a given batch size and length."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import nn
from torch.nn import functional


class Example(NamedTuple):
    module: nn.Module
    inputs: Callable  # of (batch, length)
    axes: list[str]  # for each input, a letter for each leading axis: batch, length, width or "." if fixed


class Lambda(nn.Module):
    def __init__(self, function, **parts):
        super().__init__()
        self.function, self.parts = function, nn.ModuleDict(parts)

    def forward(self, *inputs):
        return self.function(*inputs, **self.parts)


def sequence(b, n):
    return (torch.randn(b, n, 32),)


def padded_sequence(b, n):
    return (*sequence(b, n), torch.arange(n) >= torch.randint(1, n + 1, (b, 1)))


def image(b, n):
    return (torch.randn(b, 4, n + 8, n + 11),)


def heads(x):
    return x.reshape(x.shape[0], x.shape[1], -1, 8).transpose(1, 2)


def encoder():
    def forward(x, padding, layer):
        return layer(x, src_key_padding_mask=padding)

    layer = nn.TransformerEncoderLayer(32, 4, 64, activation="gelu", batch_first=True)
    return Example(Lambda(forward, layer=layer), padded_sequence, ["bl", "bl"])


def decoder():
    def forward(x, memory, layer):
        future = torch.full((x.shape[1], x.shape[1]), -torch.inf).triu(1)
        return layer(x, memory, tgt_mask=future, tgt_is_causal=False)

    layer = nn.TransformerDecoderLayer(32, 4, 64, batch_first=True, norm_first=True)
    return Example(Lambda(forward, layer=layer), lambda b, n: sequence(b, n) + sequence(b, n + 3), ["bl", "bw"])


def causal_attention():
    def forward(x, project):
        x = x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6)
        return functional.scaled_dot_product_attention(*map(heads, project(x).chunk(3, -1)), is_causal=True)

    return Example(Lambda(forward, project=nn.Linear(32, 96)), sequence, ["bl"])


def masked_attention():
    def forward(x, padding, project):
        return functional.scaled_dot_product_attention(*map(heads, project(x).chunk(3, -1)), ~padding[:, None, None])

    return Example(Lambda(forward, project=nn.Linear(32, 96)), padded_sequence, ["bl", "bl"])


def handwritten_attention():
    def forward(x, padding, project):
        x = (x - x.mean(-1, keepdim=True)) / torch.sqrt(x.var(-1, unbiased=False, keepdim=True) + 1e-5)
        q, k, v = map(heads, project(x).chunk(3, -1))
        scores = (q @ k.transpose(-1, -2) / 8**0.5).masked_fill(padding[:, None, None], -torch.inf)
        return scores.softmax(-1) @ v

    return Example(Lambda(forward, project=nn.Linear(32, 96)), padded_sequence, ["bl", "bl"])


def convolutions():
    layers = nn.Sequential(
        nn.Conv2d(4, 8, 3, padding=1, padding_mode="reflect"),
        nn.BatchNorm2d(8),
        nn.PReLU(8),
        nn.Conv2d(8, 8, 3, stride=2, padding=2, dilation=2, groups=8),
        nn.GroupNorm(2, 8),
        nn.SiLU(),
        nn.ConvTranspose2d(8, 8, 3, stride=2, padding=1, output_padding=1),
        nn.InstanceNorm2d(8, affine=True),
        nn.Hardswish(),
        nn.PixelShuffle(2),
    )
    return Example(Lambda(lambda x, layers: layers(x), layers=layers), image, ["b.lw"])


def pooling():
    def forward(x):
        return (
            *functional.max_pool2d(x, 3, 2, 1, ceil_mode=True, return_indices=True),
            functional.max_pool2d(x, 2, dilation=2),
            functional.avg_pool2d(x, 3, 2, 1, ceil_mode=True),
            functional.avg_pool2d(x, 3, 2, 1, count_include_pad=False),
            functional.lp_pool2d(x, 2, 2),
            functional.adaptive_avg_pool2d(x, 1),
            functional.avg_pool1d(x.flatten(2), 4),
            functional.max_pool3d(x[:, None], 2),
        )

    return Example(Lambda(forward), image, ["b.lw"])


def padding():
    def forward(x):
        modes = "constant", "reflect", "replicate", "circular"
        return (*(functional.pad(x, (1, 2, 3, 0), mode) for mode in modes), functional.pad(x, (-1, 2), value=3.0))

    return Example(Lambda(forward), image, ["b.lw"])


def upsampling():
    def forward(x):
        resize = functional.interpolate
        return (
            resize(x, scale_factor=2.0),
            resize(x, scale_factor=1.5, mode="bilinear"),
            resize(x, size=(x.shape[2] + 3, 7), mode="bilinear", align_corners=True),
            resize(x, scale_factor=2.0, mode="bicubic"),
            functional.grid_sample(x, x[:, :2].permute(0, 2, 3, 1), align_corners=False),
            functional.unfold(x, 3, padding=1, stride=2),
        )

    return Example(Lambda(forward), image, ["b.lw"])


def recurrent():
    def forward(x, lstm, gru):
        x, (_, cell) = lstm(x)
        return (*gru(x), cell)

    lstm, gru = nn.LSTM(32, 12, 2, batch_first=True, bidirectional=True), nn.GRU(24, 9, batch_first=True)
    return Example(Lambda(forward, lstm=lstm, gru=gru), sequence, ["bl"])


def embedding_bags():
    def forward(words, starts, total, mean, largest):
        return total(words, starts), mean(words, starts), largest(words, starts)

    def inputs(b, n):
        return torch.randint(20, (b * n,)), torch.arange(b) * n

    modes = {"total": "sum", "mean": "mean", "largest": "max"}
    bags = {name: nn.EmbeddingBag(20, 6, mode=mode) for name, mode in modes.items()}
    return Example(Lambda(forward, **bags), inputs, ["l", "b"])


def boolean_indexing():
    def forward(x, padding):
        changed = x.clone()
        changed[x > 1] = 0.5
        changed[:, 1:, ::2] = x[:, :-1, 1::2]
        return x[~padding], x[x > 0], changed, padding.nonzero(), x.cumsum(1).roll(2, 1).flip(2)

    return Example(Lambda(forward), padded_sequence, ["bl", "bl"])


def detection():
    def forward(x):
        rows = x.flatten(0, 1)
        scores, labels = rows[:, 4:].sigmoid().max(1)
        centres, sides = rows[:, :2], rows[:, 2:4].exp()
        boxes = torch.cat([centres - sides / 2, centres + sides / 2], 1).clamp(-2, 2)
        kept = torch.where(scores > 0.9)[0]
        order = scores[kept].argsort(descending=True)
        return boxes[kept][order], labels[kept][order], *x.topk(3)

    return Example(Lambda(forward), sequence, ["bl"])


class Scripted(nn.Module):
    def forward(self, x):
        state = torch.zeros_like(x[:, 0])
        grown = x[:, :1]
        for step in range(x.size(1)):
            state = torch.tanh(state + x[:, step]) if bool(x[:, step].sum() > 0) else state * 0.5
            grown = torch.cat([grown, state.unsqueeze(1)], 1)
        while bool(state.abs().sum() > 1):
            state = state / 2
        return state, grown


def scripted():
    return Example(torch.jit.script(Scripted()), sequence, ["bl"])


class Lists(nn.Module):
    def forward(self, x):
        state, steps, prefixes = torch.zeros_like(x[:, 0]), [], []
        for at, row in enumerate(x.unbind(1)):
            state = torch.tanh(state + row)
            steps.append(state)
            if at % 3 != 1:
                prefixes.append(x[:, : at + 1] * steps[-1].unsqueeze(1))
        chunks = [chunk.sum(1) for chunk in x.split(5, 1)]
        return torch.stack(steps, 1), torch.cat(prefixes, 1), torch.stack(chunks)


def lists():
    return Example(torch.jit.script(Lists()), sequence, ["bl"])


def splits():
    def forward(x):
        head, tail = x.split([1, x.shape[1] - 1], 1)
        return head, tail, *x[..., :3].unbind(2), *x.split(20, 2)

    return Example(Lambda(forward), sequence, ["bl"])


def conditional():
    def forward(x):
        return torch.cond(x.sum() > 0, lambda x: x.sin(), lambda x: x.softmax(1), (x,))

    return Example(Lambda(forward), sequence, ["bl"])


def half_precision():
    def forward(x, norm, project):
        return functional.scaled_dot_product_attention(*map(heads, project(norm(x)).chunk(3, -1)))

    module = Lambda(forward, norm=nn.LayerNorm(32), project=nn.Linear(32, 96)).half()
    return Example(module, lambda b, n: (sequence(b, n)[0].half(),), ["bl"])
