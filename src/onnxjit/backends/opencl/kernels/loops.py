"""Kernels with no anchor: fused elementwise work, copies, gathers and scatters."""

from onnxjit.backends.axes import interleave, simplest
from onnxjit.backends.gpu.interface import Launch, Repeat, Scratch
from onnxjit.backends.opencl.limits import Limits
from onnxjit.backends.opencl.render import Renderer, render
from onnxjit.backends.opencl.writer import Writer
from onnxjit.ir import Symbol, dims, dtypes
from onnxjit.ir.plan import Kernel
from onnxjit.ir.scalar import Access, Store, walk

FEW_UPDATES = 64  # a work-item that applies this many in order is quicker than three launches


def each_element(limits: Limits, output: Access) -> Launch:
    w, loops = Writer(limits), simplest(output.shape, (output, range(len(output.shape))))
    with w.items(loops.shape) as index:
        render(w, output.at(*loops.index(index)))
    return w.launch()


def loop(limits: Limits, kernel: Kernel) -> list[Launch]:
    return [each_element(limits, kernel.output)]


def scatter(limits: Limits, kernel: Kernel) -> list[Launch | Repeat]:
    """Updates that may collide apply in order, as on the CPU, so the result does not depend on timing."""
    output, target = kernel.output, kernel.writes()
    place = next(scalar.position for scalar in walk(output.value) if isinstance(scalar, Store))
    coordinates = dims.unflatten(place, target.shape)
    # Updates that differ on an axis which is also a coordinate of the target cannot collide.
    ordered = [number for number, axis in enumerate(output.axes) if axis not in coordinates]
    in_turn = [output.shape[axis] for axis in ordered]
    if target not in kernel.reads() and dims.estimate(dims.product(in_turn), 1024) > FEW_UPDATES:
        return [_last_wins(limits, kernel)]
    w = Writer(limits)
    with w.items([n for axis, n in enumerate(output.shape) if axis not in ordered]) as free, w.nest(in_turn) as turn:
        render(w, output.at(*interleave(ordered, turn, free)))
    return [w.launch()]


def _last_wins(limits: Limits, kernel: Kernel) -> Repeat:
    """Each update clears its element's claim, then claims it with its own number, then writes if that stands."""
    w, output, phase = Writer(limits), kernel.output, Symbol("phase", extent=3)
    claims = Scratch(dtypes.U32, kernel.writes().shape)
    with w.items(output.shape) as index:
        number = w.variable(dtypes.U32, w.dim(dims.flatten(index, output.shape)))

        def contend(store: Store, value: str) -> None:
            claim, element = w.element(claims, store.position), w.element(store.buffer, store.position)
            w.line(f"if ({w.dim(phase)} == 0) {claim} = 0;")
            w.line(f"else if ({w.dim(phase)} == 1) atomic_max(&{claim}, {number});")
            w.line(f"else if ({claim} == {number}) {element} = {value};")

        Renderer(w, on_store=contend).value(output.at(*index))
    return Repeat(phase, [w.launch()])
