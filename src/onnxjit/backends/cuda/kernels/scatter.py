"""Scatters, whose elements may land on one another. The result is that of applying them in order."""

from collections.abc import Sequence
from dataclasses import replace

from onnxjit.backends.cuda import operations
from onnxjit.backends.cuda.kernels import loops, ordering
from onnxjit.backends.cuda.render import Renderer
from onnxjit.backends.cuda.source import Source, index_type
from onnxjit.backends.cuda.target import Target
from onnxjit.backends.gpu.interface import Launch, Repeat, Scratch
from onnxjit.ir import Shape, dims
from onnxjit.ir.dtypes import I32, I64
from onnxjit.ir.plan import Kernel
from onnxjit.ir.scalar import Access, Apply, Load, Lookup, Scalar, Store, index, walk


def scatter(target: Target, kernel: Kernel) -> Sequence[Launch | Repeat]:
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
    # Atomics would add floats in another order in each run.
    is_word = store.dtype.kind in "iu" and store.dtype.itemsize >= 4
    if target.has_atomics and is_word and getattr(store.value, "primitive", None) in ("add", "max", "min"):
        return [_atomic(target, output)]
    return _in_order(target, output, apart)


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


def _offset(scalar: Scalar) -> Scalar:
    """Where a store, inside its lookups, goes."""
    if isinstance(scalar, Lookup):
        return replace(scalar, dtype=I64, body=_offset(scalar.body))
    assert isinstance(scalar, Store)
    return index(scalar.position)


def _in_order(target: Target, output: Access, apart: Sequence[int]) -> list[Launch | Repeat]:
    """Sorts the elements by destination. The first of each run of equal ones then applies them all, one by one."""
    shape, destinations = output.shape, Access(output.axes, _offset(output.value))
    indices = (Access(output.axes, x.index) for x in walk(destinations.value) if isinstance(x, Lookup))
    varying = dims.symbols(*(position for x in indices for position in x.positions))
    rows = [axis for axis in apart if output.axes[axis] in varying]  # along the other such axes, one order serves all
    meeting = [axis for axis in range(len(shape)) if axis not in apart]
    length = loops.count(shape, meeting)

    def destination(at: Shape) -> Scalar:
        return destinations.at(*loops.unflatten(shape, (rows, at[0]), (meeting, at[1])))

    sorting, keys, positions = ordering.sort(target, Access.over((loops.count(shape, rows), length), destination))

    source = Source(target, "scatter_in_order")
    mine = loops.patch(source, output)
    row, start = (dims.flatten([mine.index[n] for n in axes], [shape[n] for n in axes]) for axes in (rows, meeting))
    renderer = Renderer(source).within(*(span.room for span in mine.spans))
    key = renderer.value(keys.at(row, start))
    is_first, exists = renderer.filled(keys.at(row, start - 1), [start - 1], -1).differs(key), renderer.mask(key)
    is_busy = source.variable(is_first if exists is None else is_first & exists, ())
    turn, is_any_busy = source.variable(source.index(start), is_busy.first.shape), source.variable(is_first.like(1), ())
    with source.block("while {}:", is_any_busy.first):
        busy, at = renderer.given_that(is_busy.get()), source.symbol(turn.get(), length)
        chosen = loops.unflatten(shape, (meeting, source.symbol(busy.value(positions.at(row, at)), length)))
        busy.value(output.at(*(chosen[n] if n in meeting else mine.index[n] for n in range(len(shape)))))
        source.statement("tl.debug_barrier()")  # a thread may read what another one has stored
        following = busy.filled(keys.at(row, at + 1), [length - 2 - at], -1)
        is_busy.set(goes_on := is_busy.get() & following.equals(key) & source.holds(length - 2 - at))
        turn.set(turn.get() + goes_on.to(turn.first.dtype))
        is_any_busy.set(operations.largest(goes_on.to(I32)) > 0)
    return [*sorting, source.launch(mine.warps)]
