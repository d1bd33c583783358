"""Multiply-adds of integers, several to each int32 lane. None of them saturates."""

from onnxjit.backends.cpu.values import Value
from onnxjit.ir.dtypes import I8, I16, I32


def _instruction(name: str, total: Value, a: Value, b: Value) -> Value:
    return Value(total.function, total.function.call(name, total, a, b, returns=total.type), I32, total.width)


def add_pair_products(a: Value, b: Value, total: Value) -> Value:
    """Each lane of `a` and `b` is two int16."""
    a, b = a.view(I16), b.view(I16)
    if total.function.target.dot_product == "vnni":
        return _instruction(f"llvm.x86.avx512.vpdpwssd.{32 * total.width}", total, a, b)
    products = a.to(I32) * b.to(I32)  # LLVM makes this one multiply and one add
    return total + (products.shuffle(range(0, products.width, 2)) + products.shuffle(range(1, products.width, 2)))


def add_byte_products(a: Value, b: Value, total: Value) -> Value:
    """Each lane of `b` is four int8, and each of `a` four of the target's `dot_operand`."""
    a, b = a.view(I8), b.view(I8)
    if total.function.target.dot_product == "vnni":
        return _instruction(f"llvm.x86.avx512.vpdpbusd.{32 * total.width}", total, a, b)
    return _instruction("llvm.aarch64.neon.sdot.v4i32.v16i8", total, b, a)
