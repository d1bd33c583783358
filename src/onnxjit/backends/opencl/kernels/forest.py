"""Decision trees. A work-item takes one row down one part's trees."""

from onnxjit.backends.gpu.accesses import load, store
from onnxjit.backends.gpu.interface import Launch, Scratch
from onnxjit.backends.opencl.limits import Limits
from onnxjit.backends.opencl.render import apply, render
from onnxjit.backends.opencl.writer import Writer
from onnxjit.ir import dims
from onnxjit.ir.dtypes import I64
from onnxjit.ir.forest import LINK, MASK, THRESHOLD
from onnxjit.ir.plan import Kernel


def forest(limits: Limits, kernel: Kernel) -> list[Launch]:
    """See `ir.forest`."""
    (start, keys, nodes, roots, values, offsets), output, w = kernel.operands, kernel.output, Writer(limits)
    (parts, rows, targets), (trees,), bits = output.shape, roots.shape, kernel.attrs["column_bits"]
    totals, signed = Scratch(start.dtype, output.shape), w.type(nodes.dtype)[1:]
    with w.items((parts, rows)) as (part, row):
        with w.loop(targets) as target:
            render(w, store(totals, (part, row, target), start.at()))
        with w.loop(trees, trees * part // parts, end=trees * (part + 1) // parts) as tree:
            node = w.variable(I64, render(w, roots.at(tree)))
            with w.loop(kernel.attrs["depth"]):
                at = w.let(node, nodes.shape[0])
                link = render(w, nodes.at(at, LINK))
                w.line(f"if (!{link}) break;")
                key = render(w, keys.at(row, w.let(f"({link} & {(1 << bits) - 1}) - 1", keys.shape[1])))
                if dims.estimate(nodes.shape[1]) > MASK:
                    key = apply(w, "and", keys.dtype, key, render(w, nodes.at(at, MASK)))
                w.line(f"{node} += (as_{signed}({link}) >> {bits}) + ({key} > {render(w, nodes.at(at, THRESHOLD))});")
            leaf = w.let(render(w, nodes.at(w.let(node, nodes.shape[0]), THRESHOLD)), values.shape[0])
            first = w.let(render(w, offsets.at(leaf)), targets)
            with w.loop(values.shape[1]) as column:
                index, value = (part, row, first + column), w.variable(totals.dtype, render(w, values.at(leaf, column)))
                total = apply(w, kernel.attrs["combiner"], totals.dtype, render(w, load(totals, index)), value)
                render(w, store(totals, index), total)
        with w.loop(targets) as target:
            render(w, output.at(part, row, target), render(w, load(totals, (part, row, target))))
    return [w.launch()]
