"""The call from Python into a program. Reading the arrays' addresses natively saves a microsecond on each."""

from onnxjit.backends.cpu import float_mode
from onnxjit.backends.cpu.language import Function, Module
from onnxjit.backends.cpu.values import Value
from onnxjit.ir.dtypes import I32, I64, U8
from onnxjit.runtime import abi

BUFFER_WORDS = 16  # room for a Py_buffer, which starts with the address, the owner and the length


def define(module: Module) -> None:
    """`call(context, arrays)` puts a list of arrays in the first slots, and runs the entry point without the GIL."""
    f = Function(module)
    context, arrays, view = f.pointer_parameter(I64), f.pointer_parameter(U8), f.array(I64, BUFFER_WORDS)
    for number in f.loop(f.symbol(f.call_integer("PyList_Size", arrays))):
        array = "ptr " + f.call("PyList_GetItem", arrays, number, returns="ptr")
        failed = f.call("PyObject_GetBuffer", array, view, "i32 0", returns="i32")
        with f.when(Value(f, failed, I32)):
            f.leave(abi.OUT_OF_MEMORY)
        slot = context + (abi.SLOTS + 2 * number)
        slot[0], slot[1] = view[0], view[2]
        f.call("PyBuffer_Release", view)
    thread = f.call("PyEval_SaveThread", returns="ptr")
    with float_mode.standard(f, context[abi.FLUSH_DENORMALS]):
        status = f.call_integer(f.pointer(context[abi.ENTRY], U8), context)
    f.call("PyEval_RestoreThread", f"ptr {thread}")
    f.leave(status)
    module.define(f, export="call")
