"""From a graph to machine code."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import llvmlite.binding as llvm

from onnxjit.backends.cpu import bridge, callbacks, pool
from onnxjit.backends.cpu.entry import Entry
from onnxjit.backends.cpu.language import Module
from onnxjit.backends.cpu.targets import Target
from onnxjit.ir import dims
from onnxjit.ir.plan import Plan, Stage
from onnxjit.runtime.artifact import Artifact


@functools.cache
def _machine(target: Target, triple: str) -> llvm.TargetMachine:
    # llvmlite can assemble for the host alone, so generated code must hold no inline assembly.
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple(triple).create_target_machine(
        cpu=target.processor, features=target.extra_features, opt=2, reloc="pic", codemodel="small"
    )


def _run_passes(parsed: llvm.ModuleRef, machine: llvm.TargetMachine) -> None:
    # The kernels are vectorised and unrolled as they should be. LLVM's own attempts would only cost time.
    options = llvm.create_pipeline_tuning_options(speed_level=1)
    options.loop_vectorization = options.slp_vectorization = options.loop_unrolling = options.loop_interleaving = False
    builder = llvm.create_pass_builder(machine, options)
    passes = builder.getModulePassManager()
    passes.run(parsed, builder)
    llvm.NewPassManager._dispose(passes)  # llvmlite's own clean-up never reaches this method
    passes.detach()


@contextlib.contextmanager
def _optimized(module: Module, triple: str | None) -> Iterator[tuple[llvm.TargetMachine, llvm.ModuleRef]]:
    machine = _machine(module.target, triple or llvm.get_process_triple())
    # LLVM's global context would keep every constant for good.
    with llvm.create_context() as context, llvm.parse_assembly(module.text(), context) as parsed:
        parsed.triple, parsed.data_layout = machine.triple, str(machine.target_data)
        parsed.verify()
        for name in (name for name in module.definitions.values() if name.startswith("entry")):
            # An entry point is long and runs once a run: optimising it would take half the compile time for nothing.
            parsed.get_function(name).add_function_attribute("optnone")
        _run_passes(parsed, machine)
        yield machine, parsed


def machine_code(module: Module, triple: str | None = None) -> bytes:
    """An object file for this process, or for the platform that `triple` names."""
    with _optimized(module, triple) as (machine, optimized):
        return machine.emit_object(optimized)


def assembly(module: Module) -> str:
    with _optimized(module, None) as (machine, optimized):
        return machine.emit_assembly(optimized)


def compile_support(target: Target) -> Artifact:
    """What all programs share: the thread pool and the calls from and into Python."""
    module = Module(target)
    pool.define(module)
    bridge.define(module)
    callbacks.define(module)
    return Artifact({}, machine_code(module))


def describe(stage: Stage) -> dict[str, Any]:
    kind = "+".join(kernel.kind for kernel in stage.kernels)
    operands = ", ".join(str(list(operand.shape)) for kernel in stage.kernels for operand in kernel.operands)
    nodes = list(dict.fromkeys(origin for kernel in stage.kernels for origin in kernel.origins))
    return {"name": f"{kind}({operands}) -> {list(stage.kernels[-1].output.shape)}", "kind": kind, "nodes": nodes}


def write_plan(plan: Plan, target: Target) -> Entry:
    """The entry point, in a module with all its kernels."""
    module = Module(target)
    entry = Entry(module, plan)
    module.define(entry, export="entry")
    return entry


def compile_plan(plan: Plan, target: Target) -> Artifact:
    entry = write_plan(plan, target)
    fed = dims.symbols(*(extent for buffer in plan.inputs for extent in buffer.shape))
    description = {
        "slots": entry.slot_count,
        "messages": list(entry.messages),
        "outputs": [(output.dtype.name, len(output.shape)) for output in plan.outputs],
        "shapes_follow_inputs": all(dims.symbols(*output.shape) <= fed for output in plan.outputs),
        "stages": [describe(stage) for stage in entry.stages],
    }
    code = machine_code(entry.module)
    return Artifact.with_constants(description, code, list(entry.constants.values()), entry.constant_bytes)
