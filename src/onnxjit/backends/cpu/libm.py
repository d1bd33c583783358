"""Calls to the C library's mathematics, one lane at a time: for float64, and for rare float32 arguments."""

from collections.abc import Callable

from onnxjit.backends.cpu.values import Value
from onnxjit.ir.dtypes import F32


def call(name: str, first: Value, *others: Value) -> Value:
    operands = first.alike(*others)
    result = operands[0]
    for lane in range(result.width):
        arguments = [operand.lane(lane) for operand in operands]
        value = first.function.call(name + "f" * (first.dtype == F32), *arguments, returns=arguments[0].type)
        result = result.with_lane(lane, Value(first.function, value, first.dtype))
    return result


def for_float64(name: str, on_float32: Callable[..., Value]) -> Callable[..., Value]:
    """`on_float32`, completed by the library's function of this name."""
    return lambda *operands: on_float32(*operands) if operands[0].dtype == F32 else call(name, *operands)


def where(is_rare: Value, name: str, *operands: Value, otherwise: Value) -> Value:
    """Only a vector with a rare lane pays for the calls, and no lane's result depends on its neighbours."""
    f = otherwise.function
    result = f.variable(otherwise, otherwise.dtype, otherwise.width)
    with f.when(is_rare.any()):
        result.set(is_rare.select(call(name, *operands), otherwise))
    return result.value
