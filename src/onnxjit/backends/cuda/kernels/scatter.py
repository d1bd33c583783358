"""Scatters, whose elements may land on one another."""

from collections.abc import Sequence

from onnxjit.backends.cuda.kernels import loops
from onnxjit.backends.cuda.render import Renderer, write
from onnxjit.backends.cuda.source import Source, index_type
from onnxjit.backends.cuda.target import Target
from onnxjit.backends.gpu.interface import Launch, Scratch
from onnxjit.ir import Shape, dims
from onnxjit.ir.plan import Kernel
from onnxjit.ir.scalar import Access, Apply, Load, Lookup, Store, walk


def scatter(target: Target, kernel: Kernel) -> list[Launch]:
    output = kernel.output
    store = next(scalar for scalar in walk(output.value) if isinstance(scalar, Store))
    # Elements that differ on an axis which is also an axis of their destination never meet.
    places = dims.unflatten(store.position, store.buffer.shape)
    apart = [number for number, axis in enumerate(output.axes) if axis.extent == 1 or axis in places]
    if len(apart) == len(output.axes):
        return loops.each(target, output, "scatter")
    is_combining = any(isinstance(x, Load) and x.buffer is store.buffer for x in walk(store.value))
    if target.has_atomics and not is_combining:
        return _last_wins(target, output, store)
    atomics = ("add",) if store.dtype.kind == "f" else ("add", "max", "min")
    if target.has_atomics and store.dtype.itemsize >= 4 and getattr(store.value, "primitive", None) in atomics:
        return [_atomic(target, output)]
    return [_in_order(target, output, apart)]


def _destination(source: Source, output: Access) -> tuple[loops.Patch, Renderer, Store]:
    mine = loops.patch(source, output)
    renderer, scalar = Renderer(source).within(*(span.room for span in mine.spans)), output.at(*mine.index)
    while isinstance(scalar, Lookup):
        renderer, scalar = renderer.looked_up(scalar), scalar.body
    assert isinstance(scalar, Store)
    return mine, renderer, scalar


def _atomic(target: Target, output: Access) -> Launch:
    source = Source(target, "scatter_atomic")
    mine, renderer, store = _destination(source, output)
    assert isinstance(store.value, Apply)
    offset = source.index(store.position).spread([span.size for span in mine.spans])
    update = renderer.value(store.value.operands[1])
    source.store(store.buffer, offset, update, renderer.mask(offset), atomic=store.value.primitive)
    return source.launch(mine.warps)


def _last_wins(target: Target, output: Access, store: Store) -> list[Launch]:
    """Each destination gets the number of some element that is bound for it, then of the last, which stores."""
    winners, launches = Scratch(index_type(dims.product(output.shape)), store.buffer.shape), []
    for step in ("enter", "compete", "store"):
        source = Source(target, f"scatter_{step}")
        mine, renderer, store = _destination(source, output)
        offset = source.index(store.position)
        number = source.index(dims.flatten(mine.index, output.shape)).to(winners.dtype)
        mask = renderer.mask(offset, number)
        if step == "store":
            renderer.given_that(source.load(winners, offset, mask).equals(number)).value(store)
        else:
            source.store(winners, offset, number, mask, atomic="max" if step == "compete" else None)
        launches.append(source.launch(mine.warps))
    return launches


def _in_order(target: Target, output: Access, apart: Sequence[int]) -> Launch:
    source = Source(target, "scatter_in_order")
    mine, others = loops.patch(source, output, apart), [axis for axis in range(len(output.axes)) if axis not in apart]
    for turn in source.loop(loops.count(output.shape, others)):
        rest: Shape = loops.unflatten(output.shape, (others, turn))
        write(source, output.at(*(a + b for a, b in zip(mine.index, rest, strict=True))), mine.spans)
        source.statement("tl.debug_barrier()")  # a thread may read what another one has stored
    return source.launch(1)
