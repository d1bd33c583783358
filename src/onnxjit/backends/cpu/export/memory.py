"""The library's memory, all of which comes from the caller's allocator.

An open model is the caller's options, then the words below. It has a list of contexts, which only grows: one for
each run that has been under way at the same time.
"""

from collections.abc import Iterator

from onnxjit.backends.cpu import pool
from onnxjit.backends.cpu.export import interface
from onnxjit.backends.cpu.language import Function
from onnxjit.backends.cpu.values import Pointer, Value
from onnxjit.ir import Dim
from onnxjit.ir.dtypes import I32, I64, U8
from onnxjit.runtime import abi
from onnxjit.runtime.memory import ALIGNMENT

WEIGHTS, FIRST_CONTEXT, CONTEXT_COUNT, MODEL_WORDS = range(interface.OPTION_WORDS, interface.OPTION_WORDS + 4)
MODEL, NEXT, IS_BUSY = -3, -2, -1  # before a context
_PREFIX_WORDS = 3


def _rounded(size: Value) -> Value:
    return size.at_least(1) + (ALIGNMENT - 1) & -ALIGNMENT


def allocate(f: Function) -> None:
    """The address of `size` bytes, or 0."""
    options, size = f.pointer_parameter(I64), _rounded(f.value(f.integer_parameter()))
    with f.when(options[interface.ALLOCATE]):
        f.leave(f.call_integer(f.pointer(options[interface.ALLOCATE], U8), options[interface.USER], ALIGNMENT, size))
    block = f.array(I64, 1)
    failed = Value(f, f.call("posix_memalign", block, ALIGNMENT, size, returns="i32"), I32)
    f.leave(failed.equals(0).select(block[0], 0))


def release(f: Function) -> None:
    options, block = f.pointer_parameter(I64), f.value(f.integer_parameter())
    with f.when(block):
        for is_custom in f.branches(options[interface.RELEASE]):
            if is_custom:
                f.call(f.pointer(options[interface.RELEASE], U8), options[interface.USER], block)
            else:
                f.call("free", f.pointer(block, U8))


def zeroed(options: Pointer, words: int, values: Pointer) -> Pointer:
    """New words. If there is no room for them, the function that is being written fails."""
    f = options.function
    block = f.pointer(f.call_integer(f.module.routine(allocate), options, 8 * words), I64)
    with f.when(block.address().equals(0)):
        values[0] = 8 * words
        f.leave(abi.OUT_OF_MEMORY)
    f.call("llvm.memset.p0.i64", block, "i8 0", 8 * words, "i1 false")
    return block


def slot(context: Pointer, number: Dim) -> Pointer:
    return context + (abi.SLOTS + 2 * number)


def reserve(f: Function) -> None:
    """The address of at least `size` bytes in a slot, with the first `keep` as they were, or 0 on failure."""
    context, number, size, keep = f.pointer_parameter(I64), *(f.integer_parameter() for _ in range(3))
    place, model = slot(context, number), f.pointer(context[MODEL], I64)
    with f.when((place[1] < size) | place[0].equals(0)):
        # Room to spare keeps the copying linear when a value grows step by step.
        old, room = place[0], (place[1] + (place[1] >> 1)).at_least(size)
        new = f.call_integer(f.module.routine(allocate), model, room)
        with f.when(new.equals(0)):
            context[abi.STATUS], context[abi.VALUES] = abi.OUT_OF_MEMORY, room
            f.leave(0)
        f.call("llvm.memcpy.p0.p0.i64", f.pointer(new, U8), f.pointer(old, U8), place[1].at_most(keep), "i1 false")
        f.call(f.module.routine(release), model, old)
        place[0], place[1] = new, room
    f.leave(place[0])


def _contexts(model: Pointer) -> Iterator[Pointer]:
    f = model.function
    address = f.variable((model + FIRST_CONTEXT).atomic_load())
    with f.repeat(lambda: address.value):
        context = f.pointer(address.value, I64)
        address.set(context[NEXT])
        yield context


def _new_context(model: Pointer, slots: int, values: Pointer) -> Pointer:
    f = model.function
    context = zeroed(model, _PREFIX_WORDS + abi.SLOTS + 2 * slots, values) + _PREFIX_WORDS
    context[MODEL], context[IS_BUSY], context[abi.WEIGHTS] = model.address(), 1, model[WEIGHTS]
    context[abi.THREADS], context[abi.STOP] = model[interface.THREADS], model[interface.STOP]
    context[abi.PARALLEL] = Pointer(f, f"@{f.module.routine(pool.parallel)}", U8).address()
    context[abi.SEED] = model[interface.SEED] + ((model + CONTEXT_COUNT).atomic("add", 1) << 40) & 2**62 - 1
    with f.repeat(lambda: ~(model + FIRST_CONTEXT).replace_if(context[NEXT], context.address())):
        context[NEXT] = (model + FIRST_CONTEXT).atomic_load()
    return context


def claim_context(model: Pointer, slots: int, values: Pointer) -> Pointer:
    """One that no other run has, until IS_BUSY is cleared."""
    f = model.function
    found = f.variable(0)
    for context in _contexts(model):
        with f.when(found.value.equals(0)):
            found.set((context + IS_BUSY).replace_if(0, 1).select(context.address(), 0))
    with f.when(found.value.equals(0)):
        found.set(_new_context(model, slots, values).address())
    return f.pointer(found.value, I64)


def release_model(model: Pointer, own_slots: range) -> None:
    f = model.function
    free = f.module.routine(release)
    for context in _contexts(model):
        for number in f.loop(own_slots.start, own_slots.stop):
            f.call(free, model, slot(context, number)[0])
        f.call(free, model, (context + -_PREFIX_WORDS).address())
    f.call(free, model, model.address())
