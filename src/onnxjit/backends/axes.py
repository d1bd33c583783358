"""Reshaping a kernel's loops so that they are few, long and free of divisions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from onnxjit.ir import Dim, Shape, Symbol, dims
from onnxjit.ir.scalar import Access


@dataclass(frozen=True)
class Loops:
    """Loops over `shape`, and the original index that each iteration stands for."""

    shape: Shape
    index: Callable[[Sequence[Dim]], Shape]


def _split(axis: Symbol, positions: list[Dim]) -> tuple[Dim, Dim] | None:
    """Outer and inner extents that remove a division of `axis` from the positions."""
    assert axis.extent is not None
    for call in reversed(dims.calls(*positions)):
        if (
            call.function == "div"
            and call.left is axis
            and not any(s.extent is not None for s in dims.symbols(call.right))
        ):
            outer = axis.extent // call.right
            # A short inner loop would waste more lanes than the division costs.
            if outer * call.right == axis.extent and dims.estimate(call.right) >= 4:
                return outer, call.right
    return None


def _are_contiguous(outer: Symbol, inner: Symbol, positions: list[Dim]) -> bool:
    assert inner.extent is not None
    for position in positions:
        a, b = dims.stride(position, outer), dims.stride(position, inner)
        if a is None or b is None or a != b * inner.extent:
            return False
    return True


def simplest(shape: Sequence[Dim], *uses: tuple[Access, Sequence[int]]) -> Loops:
    """Loops over `shape`, which each use places on some axes of an Access. There is always at least one."""
    axes = [Symbol("axis", extent=extent) for extent in shape]
    index: list[Dim] = [0 if axis.extent == 1 else axis for axis in axes]
    positions = []
    for access, places in uses:
        renaming = {access.axes[place]: axis for place, axis in zip(places, index, strict=True)}
        positions += [dims.substitute(position, renaming) for position in access.positions]

    def change(values: dict[Symbol, Dim]) -> None:
        positions[:] = [dims.substitute(position, values) for position in positions]
        index[:] = [dims.substitute(position, values) for position in index]

    pending, loops = [axis for axis in axes if axis.extent != 1], list[Symbol]()
    while pending:
        axis = pending.pop()
        if extents := _split(axis, positions):
            outer, inner = (Symbol("axis", extent=extent) for extent in extents)
            change({axis: outer * extents[1] + inner})
            pending += [outer, inner]
        else:
            loops.insert(0, axis)
    groups: list[list[Symbol]] = []
    for axis in loops:
        if groups and _are_contiguous(groups[-1][-1], axis, positions):
            groups[-1].append(axis)
        else:
            groups.append([axis])
    extents_of = [[axis.extent for axis in group if axis.extent is not None] for group in groups]

    def original(counters: Sequence[Dim]) -> Shape:
        # The divisions cancel again wherever the merged axes are used, because they are contiguous there.
        values: dict[Symbol, Dim] = {}
        for group, extents, counter in zip(groups, extents_of, counters, strict=False):
            values.update(zip(group, dims.unflatten(counter, extents), strict=True))
        return tuple(dims.substitute(position, values) for position in index)

    return Loops(tuple(map(dims.product, extents_of)) or (1,), original)


def interleave(axes: Sequence[int], chosen: Sequence[Dim], others: Sequence[Dim]) -> Shape:
    """An index with `chosen` on `axes`, and `others` on the rest."""
    on_axes, elsewhere = iter(chosen), iter(others)
    return tuple(next(on_axes if axis in axes else elsewhere) for axis in range(len(chosen) + len(others)))
