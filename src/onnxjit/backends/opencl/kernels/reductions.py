"""Reductions, and the kernels that reduce a row and then rewrite it: normalize and softmax."""

from collections.abc import Callable, Sequence

from onnxjit.backends.axes import interleave, simplest
from onnxjit.backends.gpu import accesses
from onnxjit.backends.gpu.interface import Launch, Scratch
from onnxjit.backends.opencl.kernels.rows import Rows, team_size
from onnxjit.backends.opencl.limits import Limits
from onnxjit.backends.opencl.operations import literal
from onnxjit.backends.opencl.render import render
from onnxjit.ir import Dim, Shape, dims
from onnxjit.ir.plan import Kernel
from onnxjit.ir.scalar import Access

ENOUGH_GROUPS = 256  # to keep a GPU busy
PART_SHARE = 32  # terms for each work-item, below which a second launch costs more than it gains


class _Axes:
    """A tensor as rows: the axes that are kept, and those that are reduced as one."""

    def __init__(self, x: Access, output: Access, axes: Sequence[int], rewrites: bool) -> None:
        kept, self.axes = [axis for axis in range(len(x.shape)) if axis not in axes], axes
        self.kept = simplest([x.shape[axis] for axis in kept], (x, kept), (output, kept))
        self.reduced = simplest([x.shape[axis] for axis in axes], (x, axes), *[(output, axes)] * rewrites)
        self.count, self.length = dims.product(self.kept.shape), dims.product(self.reduced.shape)
        self.is_contiguous = not any(accesses.runs_along(x, axis) for axis in kept)

    def team(self, limits: Limits) -> int:
        return team_size(limits, self.count, self.length, self.is_contiguous)

    def index(self, rows: Rows, row: Shape, at: Dim) -> Shape:
        inner = self.reduced.index(rows.w.split(at, self.reduced.shape))
        return interleave(self.axes, inner, self.kept.index(row))


def parts_for(groups: Dim, most: Dim) -> Dim:
    """Into how many parts to cut a long sum that few work-groups would share. It is 1 if that is unlikely to pay."""
    if dims.estimate(most, 4096) < 2 or dims.estimate(groups, 16) > ENOUGH_GROUPS // 4:
        return 1
    return dims.maximum(dims.minimum(most, ENOUGH_GROUPS // dims.maximum(groups, 1)), 1)


def join_parts(limits: Limits, combiner: str, partial: Scratch, output: Access) -> Launch:
    """Combine `partial` along its first axis, and give the results to `output`."""
    finish = Access.over((1, *output.shape), lambda index: output.at(*index[1:]))
    x = accesses.reading(partial)
    return _reduce(limits, combiner, x, finish, _Axes(x, finish, [0], rewrites=False), None)


def reduce(limits: Limits, kernel: Kernel) -> list[Launch]:
    (x,), output, combiner = kernel.operands, kernel.output, kernel.attrs["combiner"]
    axes = _Axes(x, output, kernel.attrs["axes"], rewrites=False)
    team = axes.team(limits)
    parts = parts_for(dims.ceil_div(axes.count, limits.group // team), axes.length // (team * PART_SHARE))
    if parts == 1:
        return [_reduce(limits, combiner, x, output, axes, None)]
    partial = Scratch(x.dtype, (parts, *output.shape))
    return [_reduce(limits, combiner, x, output, axes, partial), join_parts(limits, combiner, partial, output)]


def _reduce(limits: Limits, combiner: str, x: Access, output: Access, axes: _Axes, partial: Scratch | None) -> Launch:
    parts = 1 if partial is None else partial.shape[0]
    rows = Rows(limits, (parts, *axes.kept.shape), axes.team(limits), axes.is_contiguous)
    w, part, row, share = rows.w, rows.index[0], rows.index[1:], dims.ceil_div(axes.length, parts)

    def terms(at: Dim) -> list[str]:
        return [render(w, x.at(*axes.index(rows, row, at)))]

    (total,) = rows.fold(combiner, x.dtype, axes.length, terms, span=(part * share, part * share + share))
    with rows.elements(1):
        index = interleave(axes.axes, [0] * len(axes.axes), axes.kept.index(row))
        render(w, output.at(*index) if partial is None else accesses.store(partial, (part, *index)), total)
    return w.launch()


class _Rewriting:
    """A kernel whose output has an element for each of its operand's."""

    def __init__(self, limits: Limits, kernel: Kernel, axes: Sequence[int]) -> None:
        (self.x,), self.output = kernel.operands, kernel.output
        self.axes = _Axes(self.x, self.output, axes, rewrites=True)
        self.rows = Rows(limits, self.axes.kept.shape, self.axes.team(limits), self.axes.is_contiguous)
        self.w = self.rows.w

    def let(self, value: str) -> str:
        return self.w.variable(self.x.dtype, value)

    def fold(self, combiner: str, *terms: Callable[[str], str]) -> list[str]:
        def values(at: Dim) -> list[str]:
            element = render(self.w, self.x.at(*self.axes.index(self.rows, self.rows.index, at)))
            return [self.let(term(element)) for term in terms]

        return self.rows.fold(combiner, self.x.dtype, self.axes.length, values, len(terms))

    def means(self, *terms: Callable[[str], str]) -> list[str]:
        return [self.let(f"{total} / {self.w.dim(self.axes.length)}") for total in self.fold("add", *terms)]

    def write(self, result: Callable[[str], str]) -> list[Launch]:
        with self.rows.elements(self.axes.length) as at:
            index = self.axes.index(self.rows, self.rows.index, at)
            render(self.w, self.output.at(*index), result(render(self.w, self.x.at(*index))))
        return [self.w.launch()]


def normalize(limits: Limits, kernel: Kernel) -> list[Launch]:
    row = _Rewriting(limits, kernel, kernel.attrs["axes"])
    mean = rest = "0"
    if kernel.attrs["centre"]:
        # The mean of the deviations is what rounding took from the mean, which may be far larger than the spread.
        (mean,) = row.means(str)
        rest, square = row.means(lambda x: f"{x} - {mean}", lambda x: f"({x} - {mean}) * ({x} - {mean})")
    else:
        (square,) = row.means(lambda x: f"{x} * {x}")
    variance, epsilon = row.let(f"{square} - {rest} * {rest}"), literal(kernel.attrs["epsilon"], row.x.dtype)
    scale = row.let(f"1 / sqrt(({variance} < 0 ? 0 : {variance}) + {epsilon})")
    return row.write(lambda x: f"({x} - {mean} - {rest}) * {scale}")


def softmax(limits: Limits, kernel: Kernel) -> list[Launch]:
    row = _Rewriting(limits, kernel, [len(kernel.output.shape) - 1])
    (largest,) = row.fold("max", str)
    (total,) = row.fold("add", lambda x: f"exp({x} - {largest})")
    scale = row.let(f"1 / {total}")
    return row.write(lambda x: f"exp({x} - {largest}) * {scale}")
