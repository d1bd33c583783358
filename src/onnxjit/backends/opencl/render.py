"""Scalar expressions as OpenCL C, for one work-item."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from onnxjit.backends.gpu.casts import spelled_cast
from onnxjit.backends.gpu.interface import SEED, STATUS
from onnxjit.backends.opencl.operations import c_type, conversion, operation, wrapping
from onnxjit.backends.opencl.writer import Writer
from onnxjit.ir import DType, dtypes
from onnxjit.ir.dtypes import BOOL, F16, F32, I64, U64
from onnxjit.ir.scalar import Apply, Either, Given, Index, Literal, Load, Lookup, Scalar, Seed, Store


def render(w: Writer, scalar: Scalar, *given: str) -> str:
    """A variable that holds `scalar`."""
    return Renderer(w, given).value(scalar)


def apply(w: Writer, primitive: str, dtype: DType, *operands: str) -> str:
    """A primitive whose operands and result all have this type."""
    return w.variable(dtype, operation(primitive, dtype, operands))


@dataclass(eq=False)
class Renderer:
    w: Writer
    given: Sequence[str] = ()
    on_store: Callable[[Store, str], None] | None = None  # takes the place of each store

    def value(self, scalar: Scalar) -> str:
        key = self, scalar  # another renderer may have other given values
        if key not in self.w.known:
            self.w.known[key] = self._compute(scalar)
        return self.w.known[key]

    def _compute(self, scalar: Scalar) -> str:
        w, dtype = self.w, scalar.dtype
        match scalar:
            case Literal():
                return w.variable(dtype, scalar.value)
            case Index():
                return w.variable(dtype, w.dim(scalar.position))
            case Seed():
                return w.variable(dtype, w.element(SEED, 0))
            case Given():
                return w.variable(dtype, self.given[scalar.number])
            case Load():
                return w.variable(dtype, w.element(scalar.buffer, scalar.position) + " != 0" * (dtype == BOOL))
            case Store():
                value = self.value(scalar.value)
                if self.on_store is None:
                    w.line(f"{w.element(scalar.buffer, scalar.position)} = {value};")
                else:
                    self.on_store(scalar, value)
                return value
            case Either():
                return self._either(scalar)
            case Lookup():
                return self._lookup(scalar)
        assert isinstance(scalar, Apply)
        return self._cast(scalar.operands[0], dtype) if scalar.primitive == "cast" else self._apply(scalar)

    def _apply(self, scalar: Apply) -> str:
        w, dtype, operands = self.w, scalar.dtype, [*map(self.value, scalar.operands)]
        if scalar.primitive == "bitcast":
            return w.variable(dtype, f"as_{c_type(dtype)}({operands[0]})" + " != 0" * (dtype == BOOL))
        if scalar.primitive == "clamp":
            return apply(w, "min", dtype, apply(w, "max", dtype, *operands[:2]), operands[2])
        if scalar.primitive == "pow" and dtype.kind != "f":
            return self._integer_power(dtype, *operands)
        return w.variable(dtype, operation(scalar.primitive, scalar.operands[-1].dtype, operands))

    def _integer_power(self, dtype: DType, base: str, exponent: str) -> str:
        w = self.w
        result = w.variable(wrapping(dtype), f"{exponent} >= 0 || {base} == 1 || {base} == -1")
        square, left = (
            w.variable(wrapping(dtype), base),
            w.variable(U64, f"{exponent} < 0 ? {exponent} & 1 : {exponent}"),
        )
        w.line(f"for (; {left}; {left} >>= 1, {square} *= {square}) if ({left} & 1) {result} *= {square};")
        return w.variable(dtype, result)

    def _cast(self, x: Scalar, dtype: DType) -> str:
        w = self.w
        if x.dtype == F16:
            wide = w.variable(F32, f"vload_half(0, (private half*)&{self.value(x)})")
            return render(w, Apply(dtype, "cast", (Given(F32),)), wide)
        if (x.dtype, dtype) == (F32, F16):
            value, bits = self.value(x), w.variable(F16, 0)
            w.line(f"vstore_half_rte({value}, 0, (private half*)&{bits});")
            return bits
        if dtypes.is_storage(x.dtype) or dtypes.is_storage(dtype):
            return self.value(spelled_cast(x, dtype))
        return w.variable(dtype, conversion(self.value(x), x.dtype, dtype))

    def _either(self, scalar: Either) -> str:
        w, result = self.w, self.w.variable(scalar.dtype, "0")
        for head, side in ((f"if ({w.dim(scalar.position)} >= 0)", scalar.then), ("else", scalar.otherwise)):
            with w.block(head):
                w.line(f"{result} = {self.value(side)};")
        return result

    def _lookup(self, scalar: Lookup) -> str:
        assert scalar.symbol.extent is not None
        w, index, result = self.w, self.value(scalar.index), self.w.variable(scalar.dtype, "0")
        extent = w.variable(I64, w.dim(scalar.symbol.extent))
        found = w.variable(I64, f"{index} < 0 ? {index} + {extent} : {index}")
        with w.block(f"if ({found} >= 0 && {found} < {extent})"):
            w.define(scalar.symbol, found)
            w.line(f"{result} = {self.value(scalar.body)};")
        status, message = w.arguments.name(STATUS), w.arguments.message(scalar)
        with w.block(f"else if (atomic_cmpxchg((volatile global int*){status}, 0, (int){message}) == 0)"):
            w.line(f"{status}[1] = {index}, {status}[2] = {extent};")
        return result
