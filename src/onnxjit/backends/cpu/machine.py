"""From LLVM IR to machine code, on several threads if there is much of it."""

import ctypes
import functools
import threading
from concurrent.futures import Future

import llvmlite.binding as llvm
from llvmlite.binding import ffi

from onnxjit.backends.cpu.language import Function, Module
from onnxjit.backends.cpu.targets import Target
from onnxjit.runtime import threads
from onnxjit.runtime.llvm_lock import call_concurrently

BATCH_CHARACTERS = 150_000  # of IR: about a tenth of a second of LLVM's time


@functools.cache
def _llvm_target(triple: str) -> llvm.Target:
    # llvmlite can assemble for the host alone, so generated code must hold no inline assembly.
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple(triple)


class _Unit:
    """IR with a context and a target machine of its own, so that any one thread may work on it."""

    def __init__(self, text: str, target: Target, triple: str | None = None) -> None:
        self.machine = _llvm_target(triple or llvm.get_process_triple()).create_target_machine(
            cpu=target.processor, features=target.extra_features, opt=2, reloc="pic", codemodel="small"
        )
        self.context = llvm.create_context()
        self.parsed = parsed = llvm.parse_assembly(text, self.context)
        parsed.triple, parsed.data_layout = self.machine.triple, str(self.machine.target_data)
        parsed.verify()
        # The kernels are vectorised and unrolled as they should be. LLVM's own attempts would only cost time.
        options = llvm.create_pipeline_tuning_options(speed_level=1)
        options.loop_vectorization = options.slp_vectorization = False
        options.loop_unrolling = options.loop_interleaving = False
        self.builder = llvm.create_pass_builder(self.machine, options)
        self.passes = self.builder.getModulePassManager()

    def output(self, is_object: bool = True) -> bytes:
        """An object file, or else assembly. This ends the unit."""
        with self.machine, self.context, self.parsed, self.builder, ffi.OutputString() as error:
            call_concurrently(ffi.lib.LLVMPY_RunNewModulePassManager, self.passes, self.parsed, self.builder)
            llvm.NewPassManager._dispose(self.passes)  # llvmlite's own clean-up never reaches this method
            self.passes.detach()
            emit = ffi.lib.LLVMPY_TargetMachineEmitToMemory
            if not (buffer := call_concurrently(emit, self.machine, self.parsed, is_object, error)):
                raise RuntimeError(str(error))
        result = ctypes.string_at(ffi.lib.LLVMPY_GetBufferStart(buffer), ffi.lib.LLVMPY_GetBufferSize(buffer))
        ffi.lib.LLVMPY_DisposeMemoryBuffer(buffer)
        return result


def machine_code(module: Module, triple: str | None = None) -> bytes:
    """An object file for this process, or for the platform that `triple` names."""
    return _Unit(module.text(), module.target, triple).output()


def assembly(module: Module, triple: str | None = None) -> str:
    """With comments that mark loops and spills."""
    unit = _Unit(module.text(), module.target, triple)
    unit.machine.set_asm_verbosity(True)
    return unit.output(is_object=False).decode()


class Pipeline(Module):
    """A module that compiles its functions batch by batch, while Python writes the next ones."""

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self._batches: list[Future[bytes]] = []
        self._waiting: dict[str, str] = {}
        self._cores = threading.Semaphore(threads.available() + 1)  # one more, since they also wait for the GIL

    def define(self, function: Function, export: str | None = None) -> str:
        count, name = len(self.definitions), super().define(function, export)
        if len(self.definitions) > count:
            if sum(map(len, self._waiting)) > BATCH_CHARACTERS:
                self._start_batch()
            self._waiting[next(reversed(self.definitions))] = name
        return name

    def _start_batch(self) -> None:
        self.exported.update(self._waiting.values())
        unit, result = _Unit(self.text(self._waiting), self.target), Future[bytes]()

        def work() -> None:
            with self._cores:
                try:
                    result.set_result(unit.output())
                except BaseException as error:
                    result.set_exception(error)

        threading.Thread(target=work).start()  # an executor would refuse once the main thread has ended
        self._batches.append(result)
        self._waiting = {}

    def objects(self) -> list[bytes]:
        """Object files that link to each other."""
        last = _Unit(self.text(self._waiting), self.target).output()
        return [*(batch.result() for batch in self._batches), last]
