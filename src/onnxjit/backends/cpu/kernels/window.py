"""Pooling, and convolution whose groups are single channels or fit a vector.

A task takes one panel of channels over one patch of the image. It fills a padded copy of the patch in
scratch, so the inner loop has no borders and constant strides. If a product feeds the kernel, as a pointwise
convolution does in an inverted residual block, that product fills the patch and its result never leaves L2.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from onnxjit.backends.cpu.kernels import shallow
from onnxjit.backends.cpu.kernels.operands import Left, Right
from onnxjit.backends.cpu.kernels.tile import Prefetch, Tiling, each_result, each_vector
from onnxjit.backends.cpu.kernels.transposition import copy_transposed, lies_along
from onnxjit.backends.cpu.language import Function, Variable
from onnxjit.backends.cpu.operations import OPERATIONS
from onnxjit.backends.cpu.render import cost, render
from onnxjit.backends.cpu.targets import Target
from onnxjit.backends.cpu.task import Lanes, Task
from onnxjit.backends.cpu.values import Pointer, Value
from onnxjit.ir import Dim, Shape, dims, dtypes
from onnxjit.ir.dtypes import I64
from onnxjit.ir.plan import Kernel
from onnxjit.ir.scalar import Access, Store

MAX_UNROLLED_TAPS = 9


def _even_part(extent: Dim, limit: int, parts: int = 1) -> int:
    """The size, at most `limit`, that splits `extent` into a multiple of `parts` nearly equal pieces."""
    if not isinstance(extent, int):
        return limit
    pieces = math.ceil(extent / limit / parts) * parts
    return math.ceil(extent / pieces)


class _Geometry(NamedTuple):
    """A patch has `outputs` positions on each axis. A sweep keeps that many neighbouring results in registers.

    Each `group` of neighbouring channels is mixed: see `_slide`.
    """

    taps: tuple[int, ...]
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    outputs: tuple[int, ...]
    sweep: int
    group: int

    @property
    def inputs(self) -> tuple[int, ...]:
        axes = zip(self.outputs, self.strides, self.taps, self.dilations, strict=True)
        return tuple((count - 1) * stride + (taps - 1) * dilation + 1 for count, stride, taps, dilation in axes)


def _geometry(target: Target, kernel: Kernel) -> _Geometry:
    attrs, positions, tiling = kernel.attrs, kernel.output.shape[1:-1], kernel.attrs["tiling"]
    spans = [(taps - 1) * dilation + 1 for taps, dilation in zip(attrs["kernel"], attrs["dilations"], strict=True)]
    # A patch smaller than this would be mostly overlap with its neighbours, whatever the cache can hold.
    fewest = [-(-2 * span // stride) for span, stride in zip(spans, attrs["strides"], strict=True)]
    across = _even_part(
        positions[-1], max(min(64 if len(positions) > 1 else 256, 256 // attrs["strides"][-1]), fewest[-1])
    )
    most = min(max(target.registers - 2 - min(attrs["kernel"][-1], MAX_UNROLLED_TAPS), 4), 14, across)
    sweep = min(range((most + 1) // 2, most + 1), key=lambda n: math.ceil(across / n) * (max(n, 7) + 1))
    outputs = [*[1] * (len(positions) - 1), math.ceil(across / sweep) * sweep]
    geometry = _Geometry(
        attrs["kernel"], attrs["strides"], attrs["dilations"], tuple(outputs), sweep, attrs.get("group", 1)
    )
    room = target.l2_bytes // 4 // (tiling.panel * tiling.dtype.itemsize)
    for axis in reversed(range(len(positions) - 1)):
        fitting = room * spans[axis] // math.prod(geometry.inputs)
        limit = max((fitting - spans[axis]) // geometry.strides[axis] + 1, fewest[axis])
        # Two bands of a large image go to the threads that hold those rows in the layers around it.
        outputs[axis] = _even_part(positions[axis], limit, 2 if dims.estimate(positions[axis]) >= 28 else 1)
        geometry = geometry._replace(outputs=tuple(outputs))
    return geometry


def overlap(target: Target, kernel: Kernel) -> float:
    """The share of its input that the kernel reads twice, where patches meet."""
    geometry, read = _geometry(target, kernel), 1.0
    for axis, (size, count) in enumerate(zip(geometry.inputs, geometry.outputs, strict=True)):
        seams = dims.estimate(dims.ceil_div(kernel.output.shape[1 + axis], count), 256) - 1
        shared = max(size - count * geometry.strides[axis], 0)
        read *= 1 + seams * shared / max(dims.estimate(kernel.operands[0].shape[1 + axis], 256), 1)
    return read - 1


class _Patch:
    """Where one patch lies: its first result, how many it has, and which of its pixels are in the image."""

    def __init__(self, task: Task, kernel: Kernel, geometry: _Geometry, image: Dim, numbers: Sequence[Dim]) -> None:
        self.task, self.image, self.shape, self.panel = task, image, geometry.inputs, kernel.attrs["tiling"].panel
        self.origin = [number * size for number, size in zip(numbers, geometry.outputs, strict=True)]
        left = zip(geometry.outputs, kernel.output.shape[1:-1], self.origin, strict=True)
        self.counts = [task.let(dims.minimum(size, extent - at)) for size, extent, at in left]
        steps = zip(self.origin, geometry.strides, kernel.attrs["before"], strict=True)
        self.corner = [at * stride - before for at, stride, before in steps]
        axes = list(zip(self.corner, self.shape, kernel.operands[0].shape[1:-1], strict=True))
        self.lows = [task.let(dims.clamp(-at, 0, size)) for at, size, _ in axes]
        self.highs = [task.let(dims.clamp(extent - at, 0, size)) for at, size, extent in axes]

    def inside(self, whole_rows: bool = True) -> Iterator[tuple[Shape, Dim]]:
        """Each pixel that lies in the image, or each row's first: its index there, and its place in the patch."""
        *rows, across = (high - low for low, high in zip(self.lows, self.highs, strict=True))
        for steps in self.task.nest([*rows, across if whole_rows else 1]):
            local = [low + step for low, step in zip(self.lows, steps, strict=True)]
            index = (self.image, *(at + i for at, i in zip(self.corner, local, strict=True)))
            yield index, dims.flatten(local, self.shape) * self.panel

    def outside(self) -> Iterator[Dim]:
        """The place of each of the other pixels."""
        task, low, high = self.task, self.lows[-1], self.highs[-1]
        for row in task.nest(self.shape[:-1]):
            bounds = zip(row, self.lows, self.highs, strict=False)
            is_inside = dims.product(dims.at_most(first, i) * dims.less(i, end) for i, first, end in bounds)
            hole = task.let(is_inside * dims.maximum(high - low, 0))
            for number in task.loop(self.shape[-1] - hole):
                yield dims.flatten([*row, number + hole * dims.at_most(low, number)], self.shape) * self.panel


class _Prologue:
    """Fills patches from the operand's own expression."""

    def __init__(self, task: Task, x: Access) -> None:
        self.task, self.x, self.cycles = task, x, cost(x) + 1

    def begin(self, patch: _Patch) -> None:
        self.patch = patch

    def fill(self, padded: Pointer, panel: Dim, vectors: Sequence[Lanes]) -> None:
        task, x, patch = self.task, self.x, self.patch
        if not lies_along(x.value, x.axes[-1], x.axes[-2]):
            for index, place in patch.inside():
                for offset, lanes in each_vector(task, vectors):
                    (padded + (place + offset)).store(render(task, x.at(*index, lanes.index), lanes))
            return
        channels, across = (
            task.let(sum(lanes.count for lanes in vectors)),
            task.let(dims.maximum(patch.highs[-1] - patch.lows[-1], 0)),
        )
        for index, place in patch.inside(whole_rows=False):

            def element(channel: Dim, lanes: Lanes, index: Shape = index) -> Value:
                return render(task, x.at(*index[:-1], index[-1] + lanes.index, vectors[0].first + channel), lanes)

            copy_transposed(task, element, channels, across, padded + place, patch.panel, vectors[0].width)


class _Producer:
    """Fills patches with the results of a product."""

    def __init__(self, task: Task, kernel: Kernel, pixels: int) -> None:
        self.task, self.tiling, (a, b) = task, kernel.attrs["tiling"], kernel.operands
        assert isinstance(kernel.output.value, Store)
        self.result = Access(kernel.output.axes, kernel.output.value.value)
        self.left = Left(task, a, 0, kernel.attrs["depth_rank"], scattered=True)
        self.right = Right(task, b, self.tiling, few_rows=False)
        self.left.reserve(pixels)
        self.right.reserve(1)
        task.opening = self.right.opening(1, is_shared=dims.estimate(kernel.output.shape[1]) >= 28)
        self.rows, self.places = task.scratch(I64, pixels), task.scratch(I64, pixels)
        self.cycles = self.left.depth // 2 + cost(self.result)

    def begin(self, patch: _Patch) -> None:
        task, count = self.task, self.task.variable(0)
        for index, place in patch.inside():
            self.rows[count.value], self.places[count.value] = dims.flatten(index, self.left.row_shape), place
            count.set(count.value + 1)
        self.count = task.symbol(count.value)
        self.operand = self.left.listed((), 0, lambda row: task.symbol(self.rows[row]), self.count)

    def fill(self, padded: Pointer, panel: Dim, vectors: Sequence[Lanes]) -> None:
        task, tiling, right = self.task, self.tiling, self.right
        panel_at = right.prepare((0,), panel, panel + 1)
        ahead = Prefetch(task, panel_at(panel + 1), right.panel_bytes, tiling.reading(self.count, right.depth))
        for top, height in tiling.row_tiles(task, self.count):
            factors = self.operand.skip(top), panel_at(panel)
            multiply = shallow.multiplier(tiling, dims.product(self.left.row_shape[1:]), *factors, self.result)
            for row, offset, lanes, product in multiply(task, height, *factors, vectors, self.result, ahead):
                at = dims.unflatten(task.symbol(self.rows[top + row]), self.left.row_shape)
                place = padded + self.places[top + row] + offset
                place.store(render(task, self.result.at(*at, lanes.index), lanes, product))


def window(task: Task, *kernels: Kernel) -> None:
    """x is [batch, *spatial, channels]. With weights, [taps, channels], the window's terms are products."""
    *producers, kernel = kernels
    (x, *weighted), output, tiling = kernel.operands, kernel.output, kernel.attrs["tiling"]
    geometry, combiner, size = _geometry(task.target, kernel), kernel.attrs["combiner"], tiling.panel
    pixels, taps = math.prod(geometry.inputs), math.prod(geometry.taps) * geometry.group
    padded, results, weights = (task.scratch(x.dtype, n * size) for n in (pixels, geometry.outputs[-1], taps))
    filler = _Producer(task, producers[0], pixels) if producers else _Prologue(task, x)
    slide = task.module.routine(_slide, tiling, geometry, None if weighted else combiner)

    cycles = dims.product(x.shape) * filler.cycles + dims.product(output.shape) * (taps // 2 + cost(output))
    patches = (dims.ceil_div(extent, n) for extent, n in zip(output.shape[1:-1], geometry.outputs, strict=True))
    units = (x.shape[0], *patches, dims.ceil_div(x.shape[-1], size))
    for (image, *numbers), first, end in task.runs(*task.divide(dims.product(units), cycles // tiling.width), units):
        patch = _Patch(task, kernel, geometry, image, numbers)
        for place in patch.outside():
            (padded + place).store(task.value(dtypes.identity(combiner, x.dtype), x.dtype).spread(size))
        filler.begin(patch)
        for panel, vectors in tiling.panels(task, x.shape[-1], first, end):
            filler.fill(padded, panel, vectors)
            for tap in task.loop(taps if weighted else 0):
                for offset, lanes in each_vector(task, vectors):
                    (weights + (tap * size + offset)).store(render(task, weighted[0].at(tap, lanes.index), lanes))
            for row in task.nest(patch.counts[:-1]):
                corner = [i * stride for i, stride in zip((*row, 0), geometry.strides, strict=True)]
                start, sweeps = dims.flatten(corner, geometry.inputs), dims.ceil_div(patch.counts[-1], geometry.sweep)
                task.call(slide, padded + start * size, weights, results, sweeps, len(vectors))
                for column, _, lanes, value in each_result(task, results, patch.counts[-1], size, vectors, output):
                    at = [origin + i for origin, i in zip(patch.origin, (*row, column), strict=True)]
                    render(task, output.at(image, *at, lanes.index), lanes, value)


def _slide(f: Function, tiling: Tiling, geometry: _Geometry, combiner: str | None) -> None:
    """One row of results from a padded patch: weighted sums, or else pooling with `combiner`.

    The sums of a group of channels pass round its lanes, so that in turn each meets every input where it lies.
    """
    dtype, width, panel = tiling.dtype, tiling.width, tiling.panel
    taps, dilations, stride, sweep = geometry.taps, geometry.dilations, geometry.strides[-1], geometry.sweep
    patch, weights, results = (f.pointer_parameter(dtype) for _ in range(3))
    sweeps, vectors = f.integer_parameter(), f.integer_parameter()
    unrolled, group = taps[-1] if taps[-1] <= MAX_UNROLLED_TAPS else 1, geometry.group

    def add_taps(sums: Sequence[Variable], source: Pointer, first_weight: Pointer) -> None:
        """Each pixel is loaded once, for all the results that need it."""
        factors = [] if combiner else [(first_weight + k * panel).load(width) for k in range(unrolled)]
        uses = sorted((at * stride + k * dilations[-1], at, k) for at in range(sweep) for k in range(unrolled))
        for column, users in itertools.groupby(uses, key=lambda use: use[0]):
            pixel = (source + column * panel).load(width)
            for _, at, k in users:
                total = sums[at].value
                sums[at].set(OPERATIONS[combiner](total, pixel) if combiner else pixel.fma(factors[k], total))

    for number, vector in f.nest([sweeps, vectors]):
        sums = [f.variable(dtypes.identity(combiner or "add", dtype), dtype, width) for _ in range(sweep)]
        for turn in f.loop(group):
            for tap in f.nest([*taps[:-1], taps[-1] // unrolled]):
                corner = dims.flatten([i * gap for i, gap in zip(tap, dilations, strict=True)], geometry.inputs)
                source = patch + ((corner + number * sweep * stride) * panel + vector * width)
                first_weight = weights + (dims.flatten((turn, *tap), (group, *taps)) * panel + vector * width)
                add_taps(sums, source, first_weight)
            for variable in sums if group > 1 else ():
                variable.set(
                    variable.value.shuffle([lane - lane % group + (lane + 1) % group for lane in range(width)])
                )
        for at, variable in enumerate(sums):
            (results + ((number * sweep + at) * panel + vector * width)).store(variable.value)
