"""The object file: a program, and the functions that open, run and close it. `header.h.in` says what they do."""

from collections.abc import Callable

from onnxjit.backends.cpu import float_mode, pool
from onnxjit.backends.cpu.export import failures, interface, memory, processor, weights
from onnxjit.backends.cpu.export.interface import BYTES, DATA, RANK, SHAPE, Interface, Status
from onnxjit.backends.cpu.export.platforms import Platform
from onnxjit.backends.cpu.export.program import Program
from onnxjit.backends.cpu.language import Function
from onnxjit.backends.cpu.machine import machine_code
from onnxjit.backends.cpu.values import Pointer, Value
from onnxjit.ir import dims, evaluate
from onnxjit.ir.dtypes import BOOL, F64, I64, U8, U64
from onnxjit.ir.scalar import Buffer
from onnxjit.runtime import abi

_MAX_BYTES = 2.0**62  # of an input with its empty axes left out, so that no product of its sizes overflows


def _is_null(pointer: Pointer) -> Value:
    return pointer.address().equals(0)


def _word(f: Function, name: str) -> Pointer:
    """A word that all open models share, and that starts as 0."""
    f.module.declarations[name] = f"@{name} = internal global i64 0, align 8"
    return Pointer(f, f"@{name}", I64)


class Library:
    """It adds its functions to `program`. `header` and `constants` are the two parts of the weights file."""

    def __init__(self, program: Program, described: Interface, platform: Platform) -> None:
        self.module, self.interface, self.platform = program, described, platform
        self.constants, self.failures = program.constants(), failures.Failures()
        self.header = weights.header(self.constants)
        for verb, write in (("open", self._open), ("run", self._run), ("close", self._close)):
            write(function := Function(self.module))
            self.module.define(function, export=f"{described.name}_{verb}")
        self.failures.define(self.module)

    def object_file(self) -> bytes:
        return machine_code(self.module, self.platform.triple)

    def _reported(self, f: Function, attempt: Callable[[Function], None], *arguments: object) -> Value:
        """The status of `attempt(*arguments, values)`, whose message goes to a last parameter of `f`."""
        error, values = f.pointer_parameter(U8), f.array(I64, abi.MAX_VALUES)
        number = f.call_integer(self.module.routine(attempt), *arguments, values)
        return f.call_integer(self.module.routine(failures.report), number, values, error)

    def _open(self, f: Function) -> None:
        arguments = f.pointer_parameter(I64), f.pointer_parameter(U8), f.integer_parameter(), f.pointer_parameter(I64)
        f.leave(self._reported(f, self._try_to_open, *arguments))

    def _try_to_open(self, f: Function) -> None:
        result, file, size = f.pointer_parameter(I64), f.pointer_parameter(U8), f.value(f.integer_parameter())
        given, values, check = f.pointer_parameter(I64), f.pointer_parameter(I64), self.failures.check
        check(values, _is_null(result), Status.BAD_ARGUMENT, "the place for the model is NULL")
        result[0] = 0
        is_supported = f.call_integer(self.module.routine(processor.is_supported, self.platform))
        message = f"the model was exported for {self.platform.target.name}, which this processor or system lacks"
        check(values, is_supported.equals(0), Status.UNSUPPORTED_PROCESSOR, message)
        options = self._options(given, values)
        check(values, _is_null(file), Status.BAD_ARGUMENT, "the weights are NULL")
        check(values, file.address() & 7, Status.BAD_ARGUMENT, "the weights must be aligned to 8 bytes, or better 64")
        weights.check(self.failures, values, file, size, self.header)
        model = memory.zeroed(options, memory.MODEL_WORDS, values)
        for word in f.loop(interface.OPTION_WORDS):
            model[word] = options[word]
        model[memory.WEIGHTS] = (file + weights.HEADER_BYTES).address()
        with f.when(_word(f, "watches_forks").replace_if(0, 1)):
            in_child = f"ptr @{self.module.routine(pool.forget_workers)}"
            f.call("pthread_atfork", "ptr null", "ptr null", in_child, returns="i32")
        result[0] = model.address()

    def _options(self, given: Pointer, values: Pointer) -> Pointer:
        """A copy of the caller's options, with the defaults filled in."""
        f, check = given.function, self.failures.check
        options = f.array(I64, interface.OPTION_WORDS)
        for word in f.loop(interface.OPTION_WORDS):
            for is_null in f.branches(_is_null(given)):
                options[word] = 0 if is_null else given[word]
        is_unpaired = options[interface.ALLOCATE].equals(0) ^ options[interface.RELEASE].equals(0)
        check(values, is_unpaired, Status.BAD_ARGUMENT, "give both allocate and release, or neither")
        threads = options[interface.THREADS]
        check(values, threads < 0, Status.BAD_ARGUMENT, "threads must not be negative, got {}", threads)
        with f.when(threads.equals(0)):
            options[interface.THREADS] = self.platform.processors(f)
        options[interface.THREADS] = options[interface.THREADS].at_least(1).at_most(abi.MAX_THREADS)
        with f.when(options[interface.STOP].equals(0)):
            options[interface.STOP] = _word(f, "never_stop").address()
        return options

    def _run(self, f: Function) -> None:
        model, inputs, outputs = (f.pointer_parameter(I64) for _ in range(3))
        status = self._reported(f, self._try_to_run, model, inputs, outputs)
        with f.when(status.differs(Status.OK) & ~_is_null(outputs)):
            for word in f.loop(len(self.interface.outputs) * self.interface.tensor_words):
                outputs[word] = 0
        f.leave(status)

    def _try_to_run(self, f: Function) -> None:
        model, inputs, outputs, values = (f.pointer_parameter(I64) for _ in range(4))
        fed, words = self.interface.inputs, self.interface.tensor_words
        for what, pointer in (("model", model), ("outputs", outputs), *[("inputs", inputs)] * bool(fed)):
            self.failures.check(values, _is_null(pointer), Status.BAD_ARGUMENT, f"the pointer to the {what} is NULL")
        extents = [
            extent
            for number, (name, buffer) in enumerate(fed)
            for extent in self._checked_shape(inputs + number * words, name, buffer, values)
        ]
        input_shapes = f.array(I64, len(extents))
        output_shapes = f.array(I64, sum(len(buffer.shape) for _, buffer in self.interface.outputs))
        for at, extent in enumerate(extents):
            input_shapes[at] = extent
        context = memory.claim_context(model, self.module.own_slots.stop, values)
        memory.slot(context, abi.INPUT_SHAPES)[0] = input_shapes.address()
        memory.slot(context, abi.OUTPUT_SHAPES)[0] = output_shapes.address()
        for number in f.loop(len(fed)):
            memory.slot(context, abi.FIRST_ARRAY + number)[0] = inputs[number * words + DATA]
        with float_mode.standard(f, model[interface.FLUSH_DENORMALS]):
            failure = self._enter(context)
        first_output = abi.FIRST_ARRAY + len(fed)
        for number in f.loop(len(self.interface.outputs)):  # they leave the context, whatever happened
            slot = memory.slot(context, first_output + number)
            outputs[number * words + DATA] = slot[0]
            with f.when(failure):
                f.call(self.module.routine(memory.release), model, slot[0])
            slot[0] = slot[1] = 0
        for has_failed in f.branches(failure):
            if has_failed:
                f.call("llvm.memcpy.p0.p0.i64", values, context + abi.VALUES, 8 * abi.MAX_VALUES, "i1 false")
            else:
                self._describe_outputs(outputs, output_shapes)
        (context + memory.IS_BUSY).atomic("xchg", 0)
        f.leave(failure)

    def _enter(self, context: Pointer) -> Value:
        """Run the first entry point whose assumptions hold, and give the number of its failure, or 0."""
        f = context.function
        failure, is_next = f.variable(0), f.variable(True, BOOL)
        for name, entry in self.module.entries.items():
            with f.when(is_next.value):
                status, shift = f.call_integer(name, context), self.failures.adopt(entry.messages)
                failure.set((status < abi.FIRST_MESSAGE).select(status, status + shift))
                is_next.set(False)
                for number in (number for (_, is_assumption), number in entry.messages.items() if is_assumption):
                    is_next.set(is_next.value | status.equals(number))
        return failure.value

    def _checked_shape(self, tensor: Pointer, name: str, buffer: Buffer, values: Pointer) -> list[Value]:
        f, rank, itemsize = tensor.function, len(buffer.shape), buffer.dtype.itemsize

        def refuse(is_bad: Value, problem: str, *shown: Value, status: Status = Status.BAD_SHAPE) -> None:
            self.failures.check(values, is_bad, status, f"input {evaluate.escape(repr(name))} {problem}", *shown)

        refuse(tensor[RANK].differs(rank), f"must have rank {rank}, got {{}}", tensor[RANK])
        shape, size, bound = [tensor[SHAPE + axis] for axis in range(rank)], f.value(itemsize), f.value(itemsize, F64)
        for axis, (extent, declared) in enumerate(zip(shape, buffer.shape, strict=True)):
            if isinstance(declared, int):
                refuse(extent.differs(declared), f"must have size {declared} on axis {axis}, got {{}}", extent)
            else:
                is_bad = extent.to(U64) > dims.MAX_EXTENT
                refuse(is_bad, f"must have a size from 0 to {dims.MAX_EXTENT} on axis {axis}, got {{}}", extent)
            size, bound = size * extent, bound * extent.at_least(1).to(F64)
        refuse(bound > _MAX_BYTES, "is too large")
        refuse(tensor[BYTES].differs(size), "has {} bytes, but its shape needs {}", tensor[BYTES], size)
        refuse(tensor[DATA].equals(0) & (size > 0), "has NULL for its data", status=Status.BAD_ARGUMENT)
        refuse(tensor[DATA] & itemsize - 1, f"must be aligned to {itemsize} bytes", status=Status.BAD_ARGUMENT)
        return shape

    def _describe_outputs(self, outputs: Pointer, shapes: Pointer) -> None:
        for number, (_, buffer) in enumerate(self.interface.outputs):
            tensor, rank = outputs + number * self.interface.tensor_words, len(buffer.shape)
            size = outputs.function.value(buffer.dtype.itemsize)
            for axis in range(self.interface.max_rank):
                tensor[SHAPE + axis] = extent = shapes[axis] if axis < rank else outputs.function.value(1)
                size *= extent
            tensor[BYTES], tensor[RANK] = size, rank
            shapes += rank

    def _close(self, f: Function) -> None:
        model = f.pointer_parameter(I64)
        with f.when(model.address()):
            f.call(self.module.routine(pool.end_workers))
            memory.release_model(model, self.module.own_slots)
