"""Layout: transposes and reshapes sink towards the outputs, and cancel where they meet.

Convolutions are channels-last by definition, so this leaves whole networks channels-last. It also puts
every elementwise node in the index space of the anchor before it, which lets it become an epilogue.
"""

from collections.abc import Sequence

from onnxjit import ir
from onnxjit.ir import Graph, Tensor, movement, primitives
from onnxjit.ir.build import make, remake, rewrite

MAX_VIEWS = 8  # that one node passes; views that never cancel would otherwise be passed again by every later node


def sink_views(graph: Graph) -> Graph:
    return rewrite(graph, _Sinker().rule)


def _reshape(x: Tensor, shape: Sequence[ir.Dim]) -> Tensor:
    """Reshape, before a transpose rather than after it where the merged axes are neighbours in memory."""
    result = make("reshape", [x], shape, x.dtype)
    if result.primitive != "reshape" or result.inputs[0].primitive != "transpose":
        return result
    moved = result.inputs[0]
    source, order = moved.inputs[0], moved.attrs["order"]
    in_memory = [axis for axis in range(source.rank) if source.shape[axis] != 1]
    runs = []
    for old, new in movement.reshape_groups(moved.shape, result.shape):
        places = [in_memory.index(order[axis]) for axis in old if moved.shape[axis] != 1]
        if places != list(range(min(places, default=0), max(places, default=-1) + 1)):
            return result
        runs.append((places, new))
    stored = [axis for _, new in sorted(runs, key=lambda run: run[0]) for axis in new]
    # A leading unit axis stays in front, so that a batch of one looks like any other batch.
    stored.sort(key=lambda axis: axis > 0 or shape[0] != 1)
    reshaped = make("reshape", [source], [shape[axis] for axis in stored], x.dtype)
    return ir.transpose(reshaped, movement.inverse(stored))


class _Sinker:
    def __init__(self) -> None:
        self.ages: dict[Tensor, int] = {}

    def age(self, x: Tensor) -> int:
        """The serial number of the newest anchor that could take `x` as its epilogue, or 0."""
        if x not in self.ages:
            if x.primitive in primitives.ELEMENTWISE | primitives.VIEWS:
                self.ages[x] = max(map(self.age, x.inputs))
            else:
                is_anchor = x.primitive not in primitives.SOURCES | primitives.MOVEMENT | {"gather", "result"}
                self.ages[x] = x.serial * is_anchor
        return self.ages[x]

    def rule(self, node: Tensor, operands: list[Tensor]) -> Tensor:
        if node.primitive in primitives.ELEMENTWISE:
            ranks = [(self.age(x), x.primitive == "transpose") for x in operands]
            result = self._elementwise(node, operands, ranks.index(max(ranks)))
        elif node.primitive == "reshape":
            result = _reshape(operands[0], node.shape)
        else:
            result = self._past_transpose(node, operands)
        self.age(result)  # now, so that the recursion stays shallow
        return result

    def _elementwise(self, node: Tensor, operands: Sequence[Tensor], leader: int, views: int = MAX_VIEWS) -> Tensor:
        """Compute in the index space of what lies behind the views of operand number `leader`."""
        lead = operands[leader]
        if views and lead.primitive == "transpose":
            back = movement.inverse(lead.attrs["order"])
            undone = [ir.transpose(x, back) for x in operands]
            return ir.transpose(self._elementwise(node, undone, leader, views - 1), lead.attrs["order"])
        if views and lead.primitive == "reshape" and self.age(lead):
            undone = [make("reshape", [x], lead.inputs[0].shape, x.dtype) for x in operands]
            # Merging a broadcast axis with a real one would put a division in the inner loop.
            if not any(x.primitive == "reshape" and x.inputs[0].primitive == "broadcast" for x in undone):
                return make("reshape", [self._elementwise(node, undone, leader, views - 1)], lead.shape, node.dtype)
        return remake(node, operands, lead.shape)

    def _past_transpose(self, node: Tensor, operands: list[Tensor]) -> Tensor:
        candidates = operands if node.primitive == "concat" else operands[:1]
        moved = [x for x in candidates if x.primitive == "transpose"]
        sinks = node.primitive in ("reduce", "normalize", "slice", "pad", "concat", "gather")
        if not sinks or 2 * len(moved) < len(candidates) or node.rank != moved[0].rank:
            return remake(node, operands)
        order = moved[0].attrs["order"]
        back = movement.inverse(order)
        attrs = {}
        for name, value in node.attrs.items():
            if name in ("starts", "steps", "before"):
                attrs[name] = tuple(value[axis] for axis in back)
            elif name in ("axis", "axes"):
                attrs[name] = order[value] if name == "axis" else tuple(sorted(order[axis] for axis in value))
        operands = [ir.transpose(x, back) if x.rank else x for x in operands]
        if node.primitive == "gather":
            operands[1:] = [operands[1 + axis] for axis in back]
        return ir.transpose(remake(node, operands, [node.shape[axis] for axis in back], **attrs), order)
