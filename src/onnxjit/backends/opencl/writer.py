"""Writing one kernel. A `with` block here is a block of the C, and a Symbol is one of its variables or parameters."""

import contextlib
import itertools
import math
from collections import ChainMap
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from onnxjit.backends.gpu.arguments import Arguments
from onnxjit.backends.gpu.interface import Launch
from onnxjit.backends.opencl.limits import Limits
from onnxjit.backends.opencl.operations import c_type, literal
from onnxjit.errors import Unsupported
from onnxjit.ir import Dim, DType, Shape, Symbol, dims, dtypes
from onnxjit.ir.scalar import Buffer

_NARROW = 2**30  # below this a number is an int, with room for a loop's last step. GPUs are slow at longs.


class Code(NamedTuple):
    text: str  # from the parameters on
    group: int

    def named(self, name: str) -> str:
        return f"kernel __attribute__((reqd_work_group_size({self.group}, 1, 1))) void {name}{self.text}"


def _magnitude(dim: Dim) -> float:
    return max(map(abs, dims.bounds(dim)))


def _integer_type(*values: Dim) -> str:
    return "int" if all(_magnitude(value) < _NARROW for value in values) else "long"


def power_of_two(least: int, low: int, high: int) -> int:
    """The first that reaches `least`, kept within [low, high]."""
    return min(max(1 << max(least - 1, 0).bit_length(), low), high)


class Writer:
    def __init__(self, limits: Limits, group: int | None = None) -> None:
        self.limits, self.group = limits, group or limits.group
        self.arguments = Arguments()
        self.known: ChainMap[Any, str] = ChainMap()  # the variables in scope, for atoms and for scalars
        self._shared: list[str] = []
        self._lines: list[str] = []
        self._names = (f"v{number}" for number in itertools.count())
        self.item = self.let("get_local_id(0)", self.group)

    def line(self, text: str) -> None:
        self._lines.append("  " * len(self.known.maps) + text)

    @contextlib.contextmanager
    def block(self, head: str) -> Iterator[None]:
        self.line(head + " {")
        self.known = self.known.new_child()
        yield
        self.known = self.known.parents
        self.line("}")

    def type(self, dtype: DType) -> str:
        if dtype == dtypes.F64 and not self.limits.has_float64:
            raise Unsupported("this needs float64, which the OpenCL device lacks")
        return c_type(dtype)

    def declare(self, spelled_type: str, value: str) -> str:
        self.line(f"{spelled_type} {(name := next(self._names))} = {value};")
        return name

    def variable(self, dtype: DType, value: Any) -> str:
        """`value` is an expression or a number."""
        return self.declare(self.type(dtype), value if isinstance(value, str) else literal(value, dtype))

    def array(self, dtype: DType, size: int, space: str) -> str:
        self._shared.append(f"  {space} {self.type(dtype)} {(name := next(self._names))}[{size}];")
        return name

    def barrier(self) -> None:
        """Every work-item of the group must reach it."""
        self.line("barrier(CLK_LOCAL_MEM_FENCE);")

    def element(self, buffer: Buffer, position: Dim | str) -> str:
        self.type(buffer.dtype)
        return f"{self.arguments.name(buffer)}[{position if isinstance(position, str) else self.dim(position)}]"

    def define(self, symbol: Symbol, value: Dim | str) -> Symbol:
        self.known[symbol] = self.declare(_integer_type(symbol), value if isinstance(value, str) else self.dim(value))
        return symbol

    def let(self, value: Dim | str, extent: Dim) -> Dim:
        """An index. Its `extent` is a promise, on which checks are left out."""
        return 0 if extent == 1 else self.define(Symbol("index", extent=extent), value)

    def split(self, offset: Dim, shape: Sequence[Dim]) -> Shape:
        """The index of a row-major offset that lies inside `shape`."""
        return tuple(map(self.let, dims.unflatten(offset, shape), shape))

    @contextlib.contextmanager
    def below(self, value: Dim, extent: Dim) -> Iterator[Dim]:
        """A block for when `value`, which is never negative, is an index below `extent`."""
        with self.block(f"if ({self.dim(value)} < {self.dim(extent)})"):
            yield self.let(value, extent)

    @contextlib.contextmanager
    def loop(self, extent: Dim, start: Dim = 0, step: Dim = 1, end: Dim | None = None) -> Iterator[Dim]:
        """Indices below `extent`, and below `end` too if it is given."""
        first, last, stride = map(self.dim, (start, extent if end is None else dims.minimum(end, extent), step))
        index, name = Symbol("index", extent=extent), next(self._names)
        with self.block(
            f"for ({_integer_type(start, extent, step)} {name} = {first}; {name} < {last}; {name} += {stride})"
        ):
            self.known[index] = name
            yield index

    @contextlib.contextmanager
    def nest(self, shape: Sequence[Dim]) -> Iterator[Shape]:
        with contextlib.ExitStack() as stack:
            yield tuple(0 if extent == 1 else stack.enter_context(self.loop(extent)) for extent in shape)

    def groups(self, *shape: Dim) -> Shape:
        """Launch a work-group for each index of `shape`, and give this one's."""
        self.grid = dims.product(shape)
        return self.split(self.let("get_group_id(0)", self.grid), shape)

    @contextlib.contextmanager
    def items(self, shape: Sequence[Dim]) -> Iterator[Shape]:
        """Launch a work-item for each index of `shape`. The block has no barriers."""
        size = dims.product(shape)
        (group,) = self.groups(dims.ceil_div(size, self.group))
        with self.below(group * self.group + self.item, size) as offset:
            yield self.split(offset, shape)

    def dim(self, dim: Dim) -> str:
        """An expression of type int or long."""
        for call in dims.calls(dim, skip=self._is_at_hand):
            self.known[call] = self.declare(_integer_type(call), self._call(call))
        return self._polynomial(dim)

    def _is_at_hand(self, atom: dims.Atom) -> bool:
        """What no work-item changes is computed by the host."""
        return atom in self.known or not any(symbol in self.known for symbol in atom.symbols)

    def _atom(self, atom: dims.Atom) -> str:
        return self.known[atom] if atom in self.known else f"({_integer_type(atom)}){self.arguments.name(atom)}"

    def _polynomial(self, dim: Dim) -> str:
        if isinstance(dim, int):
            return f"({dim})" if abs(dim) < _NARROW else literal((dim + 2**63) % 2**64 - 2**63, dtypes.I64)
        terms = dims.ordered_terms(dim)
        reach = sum(abs(n) * math.prod(min(max(_magnitude(x), 1), _NARROW) for x in atoms) for atoms, n in terms)
        widen = "(long)" * (reach >= _NARROW)
        products = ([*map(self._atom, atoms), *[self._polynomial(n)] * (n != 1 or not atoms)] for atoms, n in terms)
        return "(" + " + ".join(widen + " * ".join(factors) for factors in products) + ")"

    def _call(self, call: dims.Call) -> str:
        kind = _integer_type(call.left, call.right)
        left, right = (f"({kind}){self._polynomial(side)}" for side in (call.left, call.right))
        if call.function != "div":
            return f"{call.function}({left}, {right})"
        if dims.bounds(call.right)[0] < 1:
            right = f"max({right}, ({kind})1)"
        if dims.bounds(call.left)[0] >= 0:
            return f"(u{kind}){left} / (u{kind}){right}"
        left = self.declare(kind, left)
        return f"{left} < 0 ? ~(~{left} / {right}) : {left} / {right}"

    def launch(self) -> Launch:
        parameters, pointers = [], []
        for argument, name in self.arguments.names.items():
            if isinstance(argument, Buffer):
                pointer = f"global {c_type(argument.dtype)}*"
                parameters += [f"global char* {name}_block", f"long {name}_offset"]
                pointers.append(f"  {pointer} restrict {name} = ({pointer})({name}_block + {name}_offset);")
            else:
                parameters.append(f"long {name}")
        if 8 * len(parameters) > self.limits.parameter_bytes:
            raise Unsupported(f"the fused kernel has {len(parameters)} parameters, more than the OpenCL device takes")
        body = "\n".join([*self._shared, *pointers, *self._lines])
        return Launch(
            Code(f"({', '.join(parameters)}) {{\n{body}\n}}\n", self.group), (self.grid,), self.arguments.values()
        )
