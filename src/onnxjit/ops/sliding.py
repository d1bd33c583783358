"""The geometry that convolution and pooling share: how ONNX's attributes place a sliding window."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from onnxjit import ir
from onnxjit.errors import InvalidArgument
from onnxjit.ir import Dim, Shape, Tensor, dims
from onnxjit.ops.arguments import check_option

Ints = Sequence[int] | None
_AUTO_PADS = ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")


def spatial_shape(x: Tensor) -> Shape:
    """The axes after batch and channels."""
    ir.require(x.rank > 2, "expected batch, channels and at least one spatial axis, got rank {}", x.rank)
    return x.shape[2:]


def channels_last(x: Tensor) -> Tensor:
    return ir.move_axis(x, 1, -1)


def channels_first(x: Tensor) -> Tensor:
    return ir.move_axis(x, -1, 1)


def per_axis(name: str, values: Ints, count: int, least: int) -> tuple[int, ...]:
    """An attribute of `count` integers, whose least allowed value is also its default."""
    result = tuple(map(int, values)) if values is not None and len(values) else (least,) * count
    if len(result) != count or any(value < least for value in result):
        raise InvalidArgument(f"{name} must be {count} integers of at least {least}, got {list(result)}")
    return result


@dataclass(frozen=True)
class Window:
    """A sliding window, with one entry for each spatial axis in every field."""

    kernel: tuple[int, ...]
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    before: Shape
    after: Shape

    @classmethod
    def of(cls, rank: int, kernel: Sequence[int], strides: Ints, dilations: Ints, pads: Ints) -> "Window":
        amounts = per_axis("pads", pads, 2 * rank, 0)
        return cls(
            per_axis("kernel_shape", kernel, rank, 1),
            per_axis("strides", strides, rank, 1),
            per_axis("dilations", dilations, rank, 1),
            amounts[:rank],
            amounts[rank:],
        )

    @property
    def spans(self) -> list[int]:
        """The distance that the window covers, gaps included."""
        return [(taps - 1) * gap + 1 for taps, gap in zip(self.kernel, self.dilations, strict=True)]

    @property
    def placement(self) -> tuple[Sequence[int], Sequence[int], Shape, Shape]:
        """The last arguments of `ir.conv` and `ir.window`."""
        return self.strides, self.dilations, self.before, self.after

    def padded(self, sizes: Sequence[Dim]) -> list[Dim]:
        return [n + low + high for n, low, high in zip(sizes, self.before, self.after, strict=True)]

    def positions(self, sizes: Sequence[Dim]) -> list[Dim]:
        """How many places the window takes on an image."""
        axes = zip(self.padded(sizes), self.spans, self.strides, strict=True)
        return [(n - span) // step + 1 for n, span, step in axes]

    def reach(self, positions: Sequence[Dim]) -> list[Dim]:
        """The size of the padded image that these positions cover."""
        return [(n - 1) * step + span for n, span, step in zip(positions, self.spans, self.strides, strict=True)]

    def image(self, positions: Sequence[Dim]) -> list[Dim]:
        """`reach` without the padding."""
        return [n - low - high for n, low, high in zip(self.reach(positions), self.before, self.after, strict=True)]

    def tap(self, axis: int, position: Tensor, index: Tensor) -> Tensor:
        """Where on the unpadded image the kernel's element `index` falls."""
        return position * self.strides[axis] + index * self.dilations[axis] - self.before[axis]

    def sharing(self, totals: Sequence[Dim], auto_pad: str) -> "Window":
        """This window with each total split into two pads. Only SAME_UPPER puts an odd one at the end."""
        small, large = tuple(n // 2 for n in totals), tuple(n - n // 2 for n in totals)
        before, after = (small, large) if auto_pad == "SAME_UPPER" else (large, small)
        return replace(self, before=before, after=after)

    def auto_padded(self, sizes: Sequence[Dim], auto_pad: str) -> "Window":
        if is_same(auto_pad):
            needed = self.reach([dims.ceil_div(n, step) for n, step in zip(sizes, self.strides, strict=True)])
            return self.sharing([dims.maximum(a - n, 0) for a, n in zip(needed, sizes, strict=True)], auto_pad)
        return self.sharing([0] * len(sizes), auto_pad) if auto_pad == "VALID" else self

    def rounded_up(self, sizes: Sequence[Dim]) -> "Window":
        """With the padding that admits a last, partial window, unless that would start past the image."""
        positions = [
            dims.minimum(dims.ceil_div(padded - span, step) + 1, dims.ceil_div(n + low, step))
            for n, padded, span, step, low in zip(
                sizes, self.padded(sizes), self.spans, self.strides, self.before, strict=True
            )
        ]
        ends = zip(self.reach(positions), sizes, self.before, strict=True)
        return replace(self, after=tuple(dims.maximum(end - n - low, 0) for end, n, low in ends))


def is_same(auto_pad: str) -> bool:
    check_option("auto_pad", auto_pad or "NOTSET", _AUTO_PADS)
    return auto_pad.startswith("SAME")
