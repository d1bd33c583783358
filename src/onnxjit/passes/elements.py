"""One element of a fused tensor as a scalar expression. Movement becomes index arithmetic here."""

from collections.abc import Callable, Sequence

from onnxjit.ir import Dim, Shape, Symbol, Tensor, dims, dtypes, movement, primitives, scalar, uniform
from onnxjit.ir.scalar import Apply, Buffer, Given, Index, Literal, Load, Lookup, Scalar, Seed
from onnxjit.ir.simplify import DIM_FUNCTIONS
from onnxjit.passes.concats import Homes


def source_index(node: Tensor, index: Shape) -> Shape:
    """Where a movement primitive finds its element at `index`."""
    source, attrs = node.inputs[0], node.attrs
    match node.primitive:
        case "stored":
            return index
        case "transpose":
            return tuple(index[axis] for axis in movement.inverse(attrs["order"]))
        case "slice":
            return tuple(a + i * step for a, i, step in zip(attrs["starts"], index, attrs["steps"], strict=True))
        case "pad":
            return tuple(i - before for i, before in zip(index, attrs["before"], strict=True))
        case "broadcast":
            sizes = zip(index, source.shape, node.shape, strict=True)
            return tuple(i if have == want else i * dims.less(1, have) for i, have, want in sizes)
        case "unfold":
            rank = source.rank - 2
            steps = zip(index[1:], attrs["strides"], index[1 + rank :], attrs["dilations"], strict=False)
            return (index[0], *(at * stride + tap * dilation for at, stride, tap, dilation in steps), index[-1])
        case "blocked":  # [..., rows, columns] kept as [..., panels, rows, width]
            return (*index[:-2], index[-1] // source.shape[-1], index[-2], index[-1] % source.shape[-1])
    result: list[Dim] = []
    for old, new in movement.reshape_groups(source.shape, node.shape):
        offset = dims.flatten(index[new.start : new.stop], node.shape[new.start : new.stop])
        result += dims.unflatten(offset, source.shape[old.start : old.stop])
    return tuple(result)


def _as_dim(value: Scalar) -> Dim | None:
    if isinstance(value, Index):
        return value.position
    return int(value.value) if isinstance(value, Literal) and value.dtype == dtypes.I64 else None


def _apply(node: Tensor, operands: Sequence[Scalar]) -> Scalar:
    positions = [_as_dim(operand) for operand in operands]
    if node.dtype == dtypes.I64 and node.primitive in DIM_FUNCTIONS and None not in positions:
        position = DIM_FUNCTIONS[node.primitive](*positions)
        # Bounds are what keeps an unchecked index safe, and they do not survive overflow.
        if position is not None and max(map(abs, dims.bounds(position))) < 2**63:
            return scalar.index(position)
    return Apply(node.dtype, node.primitive, tuple(operands))


def checked(indices: Sequence[Scalar], shape: Shape, origin: str, body: Callable[[Shape], Scalar]) -> Scalar:
    """`body` at `indices`, with a check for each one that is not provably inside `shape`."""
    index: list[Dim] = []
    unchecked: list[tuple[Symbol, Scalar]] = []
    for value, extent in zip(indices, shape, strict=True):
        position = _as_dim(value)
        if position is None or not (dims.nonnegative(position) and dims.nonnegative(extent - 1 - position)):
            position = Symbol("found", extent=extent)
            unchecked.append((position, value))
        index.append(position)
    result = body(tuple(index))
    for symbol, value in reversed(unchecked):
        result = Lookup(result.dtype, symbol, value, result, origin)
    return result


class Elements:
    """Builds the expressions of one kernel, which computes `root` around `anchor`."""

    def __init__(
        self, buffer_of: Callable[[Tensor], Buffer | None], root: Tensor | None, anchor: Tensor | None, homes: Homes
    ) -> None:
        self.buffer_of, self.root, self.anchor, self.homes = buffer_of, root, anchor, homes
        self.known: dict[tuple[Tensor, Shape], Scalar] = {}

    def at(self, node: Tensor, index: Shape) -> Scalar:
        if (node, index) not in self.known:
            self.known[node, index] = self._compute(node, index)
        return self.known[node, index]

    def origins(self) -> list[str]:
        nodes = sorted((node for node, _ in self.known), key=lambda node: node.serial)
        computed = (node for node in nodes if node.inputs and (node is self.root or self.buffer_of(node) is None))
        # A reshape is no work, and one that several nodes share bears the name of the first.
        return list(dict.fromkeys(node.origin for node in computed if node.primitive != "reshape"))

    def _compute(self, node: Tensor, index: Shape) -> Scalar:
        primitive = node.primitive
        if node is self.anchor:
            return Given(node.dtype)
        if primitive == "constant" and node.size == 1:
            return Literal(node.dtype, node.attrs["value"].flat[0])
        if node is not self.root and (buffer := self.buffer_of(node)) is not None:
            home = self.homes.get(node)
            return Load(node.dtype, buffer, dims.flatten(index, node.shape) if home is None else home.position(index))
        if primitive in primitives.ELEMENTWISE:
            return _apply(node, [self._operand(operand, index) for operand in node.inputs])
        match primitive:
            case "iota":
                return scalar.index(index[0])
            case "seed":
                return Seed(node.dtype)
            case "dims":
                return self._dimension(node, dims.flatten(index, node.shape))
            case "gather":
                data, indices = node.inputs[0], [self._operand(operand, index) for operand in node.inputs[1:]]
                return checked(indices, data.shape, node.origin, lambda found: self.at(data, found))
        inner = source_index(node, index)
        value = self.at(node.inputs[0], inner)
        if primitive == "pad":
            fill = self.at(node.inputs[1], ())
            for position, extent, padded in reversed(list(zip(inner, node.inputs[0].shape, node.shape, strict=True))):
                if extent != padded:
                    value = scalar.either(position, scalar.either(extent - 1 - position, value, fill), fill)
        return value

    def _operand(self, node: Tensor, index: Shape) -> Scalar:
        value = uniform(node)
        return self.at(node, index) if value is None else Literal(node.dtype, value)

    def _dimension(self, node: Tensor, offset: Dim) -> Scalar:
        value, *later = map(scalar.index, node.attrs["elements"])
        for position, element in enumerate(later, 1):
            value = scalar.either(offset - position, element, value)
        return value if node.dtype == dtypes.I64 else Apply(node.dtype, "cast", (value,))
