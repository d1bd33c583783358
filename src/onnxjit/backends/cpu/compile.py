"""From a graph to machine code."""

from onnxjit.backends import work
from onnxjit.backends.cpu import bridge, callbacks, pool
from onnxjit.backends.cpu.entry import Entry
from onnxjit.backends.cpu.language import Module
from onnxjit.backends.cpu.machine import Pipeline, machine_code
from onnxjit.backends.cpu.targets import Target
from onnxjit.ir import dims
from onnxjit.ir.plan import Plan
from onnxjit.runtime import linker
from onnxjit.runtime.artifact import Artifact


def compile_support(target: Target) -> Artifact:
    """What all programs share: the thread pool and the calls from and into Python."""
    module = Module(target)
    pool.define(module)
    bridge.define(module)
    callbacks.define(module)
    return Artifact({}, machine_code(module))


def write_plan(plan: Plan, module: Module) -> Entry:
    """The entry point, which is added to `module` with all its kernels."""
    entry = Entry(module, plan)
    module.define(entry, export="entry")
    return entry


def compile_plan(plan: Plan, target: Target) -> Artifact:
    module = Pipeline(target)
    entry = write_plan(plan, module)
    fed = dims.symbols(*(extent for buffer in plan.inputs for extent in buffer.shape))
    description = {
        "slots": entry.slot_count,
        "messages": list(entry.messages),
        "outputs": [(output.dtype.name, len(output.shape)) for output in plan.outputs],
        "shapes_follow_inputs": all(dims.symbols(*output.shape) <= fed for output in plan.outputs),
        "stages": [work.describe(stage) for stage in entry.stages],
    }
    # The weights are packed first, while the last batches compile.
    artifact = Artifact.with_constants(description, b"", list(entry.constants.values()), entry.constant_bytes)
    return artifact._replace(code=linker.archive(module.objects()))
