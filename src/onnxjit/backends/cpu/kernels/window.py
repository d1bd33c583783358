"""Depthwise convolution and pooling.

A task takes one panel of channels over one patch of the image. It fills a padded copy of the patch in
scratch, so the inner loop has no borders and constant strides. If a product feeds the kernel, as a pointwise
convolution does in an inverted residual block, that product fills the patch and its result never leaves L2.
"""

import itertools
import math
from collections.abc import Iterator, Sequence

from onnxjit.backends.cpu.kernels.operands import Left, Right, each_vector
from onnxjit.backends.cpu.kernels.tile import Prefetch, Tiling
from onnxjit.backends.cpu.language import Function
from onnxjit.backends.cpu.operations import OPERATIONS
from onnxjit.backends.cpu.render import cost, render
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


class _Patch:
    """The geometry of a task's share: `outputs` positions on each axis, which read `inputs`."""

    def __init__(self, task: Task, kernel: Kernel, tiling: Tiling) -> None:
        attrs, positions = kernel.attrs, kernel.output.shape[1:-1]
        self.taps, self.strides, self.dilations = attrs["kernel"], attrs["strides"], attrs["dilations"]
        across = _even_part(positions[-1], 64 if len(positions) > 1 else 256)
        # Neighbouring results that one sweep keeps in registers, beside a row of weights.
        most = min(max(task.target.registers - 2 - min(self.taps[-1], MAX_UNROLLED_TAPS), 4), 14, across)
        self.sweep = min(range((most + 1) // 2, most + 1), key=lambda n: math.ceil(across / n) * (max(n, 7) + 1))
        self.outputs = [*[1] * (len(positions) - 1), math.ceil(across / self.sweep) * self.sweep]
        room = task.target.l2_bytes // 4 // (tiling.panel * tiling.dtype.itemsize)
        for axis in reversed(range(len(positions) - 1)):
            others = math.prod(self.inputs) // self.inputs[axis]
            limit = max((room // others - self.inputs[axis]) // self.strides[axis] + 1, 1)
            # Two bands of a large image go to the threads that hold those rows in the layers around it.
            self.outputs[axis] = _even_part(positions[axis], limit, 2 if dims.estimate(positions[axis]) >= 28 else 1)
        self.counts = tuple(dims.ceil_div(extent, size) for extent, size in zip(positions, self.outputs, strict=True))

    @property
    def inputs(self) -> list[int]:
        geometry = zip(self.outputs, self.strides, self.taps, self.dilations, strict=True)
        return [(count - 1) * stride + (taps - 1) * dilation + 1 for count, stride, taps, dilation in geometry]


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
        self.rows, self.places = task.scratch(I64, pixels), task.scratch(I64, pixels)
        self.tile = task.array(self.tiling.dtype, self.tiling.rows * self.tiling.panel)
        self.cycles = self.left.depth // 2 + cost(self.result)

    def begin(self, pixels: Iterator[tuple[Shape, Dim]]) -> None:
        task, count = self.task, self.task.variable(0)
        for index, place in pixels:
            self.rows[count.value], self.places[count.value] = dims.flatten(index, self.left.row_shape), place
            count.set(count.value + 1)
        self.count = task.symbol(count.value)
        self.operand = self.left.listed((), 0, lambda row: task.symbol(self.rows[row]), self.count)

    def fill(self, patch: Pointer, panel: Dim, vectors: Sequence[Lanes]) -> None:
        task, tiling, right = self.task, self.tiling, self.right
        panel_at = right.prepare((0,), panel, panel + 1)
        ahead = Prefetch(
            task, panel_at(panel + 1), right.panel_bytes, dims.ceil_div(self.count, tiling.rows) * right.depth
        )
        for top, height in tiling.row_tiles(task, self.count):
            tiling.multiply(
                task,
                height,
                self.operand.skip(top),
                panel_at(panel),
                self.tile,
                tiling.panel,
                len(vectors),
                ahead=ahead,
            )
            for row in task.loop(height):
                at = dims.unflatten(task.symbol(self.rows[top + row]), self.left.row_shape)
                place = patch + self.places[top + row]
                for offset, lanes in each_vector(task, vectors):
                    product = (self.tile + (row * tiling.panel + offset)).load(lanes.width)
                    (place + offset).store(render(task, self.result.at(*at, lanes.index), lanes, product))


def window(task: Task, *kernels: Kernel) -> None:
    *producers, kernel = kernels
    x, output, tiling = kernel.operands[0], kernel.output, kernel.attrs["tiling"]
    (batch, *extents, channels), positions = x.shape, output.shape[1:-1]
    patch, panel_size = _Patch(task, kernel, tiling), tiling.panel
    pixels, panels = math.prod(patch.inputs), dims.ceil_div(channels, panel_size)
    padded = task.scratch(x.dtype, pixels * panel_size)
    results = task.scratch(x.dtype, patch.outputs[-1] * panel_size)
    weights = task.scratch(x.dtype, math.prod(patch.taps) * panel_size)
    producer = _Producer(task, producers[0], pixels) if producers else None
    padding = task.value(dtypes.identity(kernel.attrs["combiner"], x.dtype), x.dtype).spread(tiling.width)

    cycles = dims.product(x.shape) * (producer.cycles if producer else cost(x) + 1)
    cycles += dims.product(output.shape) * (math.prod(patch.taps) // 2 + cost(output))
    units = (batch, *patch.counts, panels)
    for (image, *numbers), first, end in task.runs(*task.divide(dims.product(units), cycles // tiling.width), units):
        origin = [number * size for number, size in zip(numbers, patch.outputs, strict=True)]
        sizes = [
            task.let(dims.minimum(n, all - at)) for n, all, at in zip(patch.outputs, positions, origin, strict=True)
        ]
        corner = [
            at * step - before for at, step, before in zip(origin, patch.strides, kernel.attrs["before"], strict=True)
        ]
        lows = [task.let(dims.clamp(-at, 0, size)) for at, size in zip(corner, patch.inputs, strict=True)]
        highs = [
            task.let(dims.clamp(n - at, 0, size)) for n, at, size in zip(extents, corner, patch.inputs, strict=True)
        ]

        def inside(
            image: Dim = image, corner: list[Dim] = corner, lows: list[Dim] = lows, highs: list[Dim] = highs
        ) -> Iterator[tuple[Shape, Dim]]:
            """Each pixel of the patch that lies in the image: its index there, and its place in the patch."""
            for steps in task.nest([high - low for low, high in zip(lows, highs, strict=True)]):
                local = [low + step for low, step in zip(lows, steps, strict=True)]
                index = (image, *(at + i for at, i in zip(corner, local, strict=True)))
                yield index, dims.flatten(local, patch.inputs) * panel_size

        _pad(task, padded, patch.inputs, lows, highs, padding, tiling)
        if producer:
            producer.begin(inside())
        for panel, vectors in tiling.panels(task, channels, first, end):
            if producer:
                producer.fill(padded, panel, vectors)
            else:
                for index, place in inside():
                    for offset, lanes in each_vector(task, vectors):
                        (padded + (place + offset)).store(render(task, x.at(*index, lanes.index), lanes))
            for w in kernel.operands[1:]:
                for tap in task.loop(math.prod(patch.taps)):
                    for offset, lanes in each_vector(task, vectors):
                        (weights + (tap * panel_size + offset)).store(render(task, w.at(tap, lanes.index), lanes))
            for row in task.nest(sizes[:-1]):
                start = (
                    padded
                    + dims.flatten([*(i * s for i, s in zip(row, patch.strides, strict=False)), 0], patch.inputs)
                    * panel_size
                )
                geometry = (tuple(patch.inputs), patch.taps, patch.strides[-1], patch.dilations, patch.sweep)
                routine = task.module.routine(
                    _slide, tiling, *geometry, None if kernel.operands[1:] else kernel.attrs["combiner"]
                )
                task.call(routine, start, weights, results, dims.ceil_div(sizes[-1], patch.sweep), len(vectors))
                for column in task.loop(sizes[-1]):
                    at = [a + i for a, i in zip(origin, (*row, column), strict=True)]
                    for offset, lanes in each_vector(task, vectors):
                        value = (results + (column * panel_size + offset)).load(lanes.width)
                        render(task, output.at(image, *at, lanes.index), lanes, value)


def _pad(
    task: Task,
    padded: Pointer,
    shape: Sequence[int],
    lows: Sequence[Dim],
    highs: Sequence[Dim],
    padding: Value,
    tiling: Tiling,
) -> None:
    """Set the pixels that lie outside the image."""
    for row in task.nest(shape[:-1]):
        is_inside = dims.product(
            dims.at_most(low, i) * dims.less(i, high) for i, low, high in zip(row, lows, highs, strict=False)
        )
        hole = task.let(is_inside * dims.maximum(highs[-1] - lows[-1], 0))
        for number in task.loop(shape[-1] - hole):
            place = padded + dims.flatten([*row, number + hole * dims.at_most(lows[-1], number)], shape) * tiling.panel
            for offset in range(0, tiling.panel, tiling.width):
                (place + offset).store(padding)


def _slide(
    f: Function,
    tiling: Tiling,
    shape: tuple[int, ...],
    taps: tuple[int, ...],
    stride: int,
    dilations: tuple[int, ...],
    sweep: int,
    combiner: str | None,
) -> None:
    """One row of results from a padded patch: weighted sums, or else pooling with `combiner`."""
    dtype, width, panel = tiling.dtype, tiling.width, tiling.panel
    patch, weights, results = (f.pointer_parameter(dtype) for _ in range(3))
    sweeps, vectors = f.integer_parameter(), f.integer_parameter()
    unrolled = taps[-1] if taps[-1] <= MAX_UNROLLED_TAPS else 1
    for number, vector in f.nest([sweeps, vectors]):
        sums = [f.variable(dtypes.identity(combiner or "add", dtype), dtype, width) for _ in range(sweep)]
        for tap in f.nest([*taps[:-1], taps[-1] // unrolled]):
            corner = dims.flatten([i * dilation for i, dilation in zip(tap, dilations, strict=True)], shape)
            source = patch + ((corner + number * sweep * stride) * panel + vector * width)
            first_weight = weights + (dims.flatten(tap, taps) * panel + vector * width)
            factors = [] if combiner else [(first_weight + k * panel).load(width) for k in range(unrolled)]
            # Each pixel is loaded once, for all the results that need it.
            uses = sorted((at * stride + k * dilations[-1], at, k) for at in range(sweep) for k in range(unrolled))
            for column, users in itertools.groupby(uses, key=lambda use: use[0]):
                pixel = (source + column * panel).load(width)
                for _, at, k in users:
                    total = sums[at].value
                    sums[at].set(OPERATIONS[combiner](total, pixel) if combiner else pixel.fma(factors[k], total))
        for at, variable in enumerate(sums):
            (results + ((number * sweep + at) * panel + vector * width)).store(variable.value)
