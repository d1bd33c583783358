"""Multiply-adds of integers, several to each int32 lane. None of them saturates."""

from onnxjit.backends.cpu.values import Value
from onnxjit.ir.dtypes import I8, I16, I32

_IN_TWO_STEPS = {  # by the number of lanes: from bytes to int16, and from there to int32
    4: ("ssse3.pmadd.ub.sw.128", "sse2.pmadd.wd"),
    8: ("avx2.pmadd.ub.sw", "avx2.pmadd.wd"),
    16: ("avx512.pmaddubs.w.512", "avx512.pmaddw.d.512"),
}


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
    """Each lane of `b` is four of the target's `byte_weights`, and each of `a` four of its `dot_operand`."""
    a, b = a.view(I8), b.view(I8)
    if total.function.target.dot_product == "vnni":
        return _instruction(f"llvm.x86.avx512.vpdpbusd.{32 * total.width}", total, a, b)
    if total.function.target.dot_product == "sdot":
        return _instruction("llvm.aarch64.neon.sdot.v4i32.v16i8", total, b, a)
    f, (to_pairs, to_lanes) = total.function, _IN_TWO_STEPS[total.width]
    ones = f.value(1, I16).spread(2 * total.width)
    pairs = Value(f, f.call(f"llvm.x86.{to_pairs}", a, b, returns=ones.type), I16, ones.width)
    return total + Value(f, f.call(f"llvm.x86.{to_lanes}", pairs, ones, returns=total.type), I32, total.width)
