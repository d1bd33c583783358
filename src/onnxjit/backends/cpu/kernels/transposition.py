"""Reading an operand along the axis on which it is contiguous, when a kernel wants vectors along another."""

from collections.abc import Callable

from onnxjit.backends.cpu.language import Function
from onnxjit.backends.cpu.task import Lanes, Task
from onnxjit.backends.cpu.values import Pointer, Value
from onnxjit.ir import Dim, DType, Symbol, dims
from onnxjit.ir.scalar import Load, Scalar, walk


def crosses(load: Load, wanted: Symbol, other: Symbol) -> bool:
    """Whether `load` is contiguous along `other`, and scattered along `wanted`."""
    is_long = all(dims.estimate(axis.extent) >= 6 for axis in (wanted, other) if axis.extent is not None)
    return is_long and dims.stride(load.position, other) == 1 and dims.stride(load.position, wanted) not in (0, 1)


def lies_along(scalar: Scalar, wanted: Symbol, other: Symbol) -> bool:
    """Whether `scalar` is quicker to compute in vectors along `other`, and to transpose."""
    loads = [part for part in walk(scalar) if isinstance(part, Load)]
    return sum(crosses(load, wanted, other) - crosses(load, other, wanted) for load in loads) > 0


def _transpose_square(f: Function, dtype: DType, width: int) -> None:
    source, target, pitch = f.pointer_parameter(dtype), f.pointer_parameter(dtype), f.integer_parameter()
    rows = [(source + row * width).load(width) for row in range(width)]
    # Swapping the off-diagonal blocks at each size transposes the whole.
    for bit in (1 << level for level in range(width.bit_length() - 1)):
        for row in (row for row in range(width) if not row & bit):
            a, b = rows[row], rows[row + bit]
            rows[row] = a.shuffle([width + lane - bit if lane & bit else lane for lane in range(width)], b)
            rows[row + bit] = a.shuffle([width + lane if lane & bit else lane + bit for lane in range(width)], b)
    for row, value in enumerate(rows):
        (target + row * pitch).store(value)


def copy_transposed(
    task: Task, element: Callable[[Dim, Lanes], Value], rows: Dim, columns: Dim, into: Pointer, pitch: Dim, width: int
) -> None:
    """into[column * pitch + row] = element(row, column). It also writes the rows up to a multiple of `width`."""
    square, edge = (task.array(into.dtype, width * width) for _ in range(2))
    routine = task.module.routine(_transpose_square, into.dtype, width)
    for block in task.loop(dims.ceil_div(rows, width)):
        for lanes in task.vectors(columns, width):
            for row in task.loop(width):
                (square + row * width).store(element(task.let(dims.minimum(block * width + row, rows - 1)), lanes))
            place = into + (lanes.first * pitch + block * width)
            if lanes.count == width:
                task.call(routine, square, place, pitch)
                continue
            task.call(routine, square, edge, width)
            for column in task.loop(lanes.count):
                (place + column * pitch).store((edge + column * width).load(width))
