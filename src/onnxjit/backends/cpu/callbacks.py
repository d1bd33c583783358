"""Calls from a running program back into Python.

They use Python's C interface, so an exception stays set, ends the run and is raised where the run began. A ctypes
callback would print it and carry on, and Ctrl-C can raise one before a callback's first line.
"""

import contextlib
from collections.abc import Iterator

from onnxjit.backends.cpu.language import Function, Module
from onnxjit.backends.cpu.values import Pointer, Value
from onnxjit.ir import Dim
from onnxjit.ir.dtypes import I32, I64, U8
from onnxjit.runtime import abi

COARSE_CLOCK = 5  # takes a few nanoseconds: CLOCK_REALTIME_COARSE on Linux, CLOCK_MONOTONIC_RAW_APPROX on macOS
TICK_NS = 250_000_000  # between looks for signals, each of which may wait 5 ms for the GIL


@contextlib.contextmanager
def _holding_the_gil(f: Function, at_exit: int) -> Iterator[None]:
    """A daemon thread may outlive the interpreter. Then the function returns `at_exit`."""
    with f.when(Value(f, f.call("Py_IsInitialized", returns="i32"), I32).equals(0)):
        f.leave(at_exit)
    state = f.call("PyGILState_Ensure", returns="i32")
    yield
    f.call("PyGILState_Release", f"i32 {state}")


def call_python(f: Function) -> None:
    """Call a Python function with `count` integers, and return 1 if it raised."""
    function, count, numbers = f.pointer_parameter(U8), f.integer_parameter(), f.pointer_parameter(I64)
    has_raised = f.variable(1)

    def new(name: str, *arguments: object) -> Pointer:
        return Pointer(f, f.call(name, *arguments, returns="ptr"), U8)

    with _holding_the_gil(f, at_exit=1):
        arguments = new("PyTuple_New", count)
        with f.when(arguments.address()):
            for at in f.loop(count):
                f.call("PyTuple_SetItem", arguments, at, new("PyLong_FromLongLong", numbers[at]), returns="i32")
            with f.when(new("PyErr_Occurred").address().equals(0)):
                result = new("PyObject_CallObject", function, arguments)
                has_raised.set(result.address().equals(0).to(I64))
                f.call("Py_DecRef", result)
            f.call("Py_DecRef", arguments)
    f.leave(has_raised.value)


def check_signals(f: Function) -> None:
    """Once in each tick, let Python's signal handlers run. Return 1 if one raised."""
    context, now = f.pointer_parameter(I64), f.array(I64, 2)
    f.call("clock_gettime", f"i32 {COARSE_CLOCK}", now, returns="i32")
    tick = (now[0] * 10**9 + now[1]) / TICK_NS
    with f.when(tick.equals(context[abi.TICK])):
        f.leave(0)
    context[abi.TICK] = tick
    with _holding_the_gil(f, at_exit=0):
        status = Value(f, f.call("PyErr_CheckSignals", returns="i32"), I32)
    f.leave(status.differs(0).to(I64))


def define(module: Module) -> None:
    for write in (call_python, check_signals):
        write(function := Function(module))
        module.define(function, export=write.__name__)


def raises(context: Pointer, word: int, *arguments: Dim | Value | Pointer) -> Value:
    """Call the Python function in a word of the context. If the result is not 0, the run must end."""
    f = context.function
    numbers = f.array(I64, len(arguments))
    for at, argument in enumerate(arguments):
        numbers[at] = argument.address() if isinstance(argument, Pointer) else argument
    function = f.pointer(context[word], U8)
    return f.call_integer(f.pointer(context[abi.CALL_PYTHON], U8), function, len(arguments), numbers)
