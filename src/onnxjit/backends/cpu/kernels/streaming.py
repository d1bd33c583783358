"""Stores that go past the caches, which spares reading each line of a large result before it is written."""

from collections.abc import Iterator

from onnxjit.backends.cpu.task import Task
from onnxjit.ir import dims
from onnxjit.ir.scalar import Access, Load, Store, walk

LEAST_BYTES = 64 << 20  # read and written; of fewer, the last cache holds enough to be quicker


def by_size(task: Task, output: Access, width: int) -> Iterator[None]:
    """Once for each way of storing that a run may choose. `output` has one axis."""
    store = output.value
    moving = {x.buffer for x in walk(store) if isinstance(x, Load | Store) and not isinstance(x.position, int)}
    vector = width * store.dtype.itemsize
    is_dense = isinstance(store, Store) and store.position == dims.flatten(output.axes, output.shape)
    is_sole = is_dense and sum(isinstance(scalar, Store) for scalar in walk(store)) == 1
    is_large = dims.at_most(LEAST_BYTES, dims.product(output.shape) * sum(x.dtype.itemsize for x in moving))
    if not is_sole or task.target.architecture != "x86_64" or vector < 16 or is_large == 0:
        yield
        return
    assert isinstance(store, Store)
    is_aligned = (task.buffer(store.buffer).address() & (vector - 1)).equals(0)
    for streams in task.branches(is_aligned & task.value(task.passed(is_large)).differs(0)):
        task.streams = streams
        yield
        if streams:
            task.call("llvm.x86.sse.sfence")  # other threads may see such stores late
