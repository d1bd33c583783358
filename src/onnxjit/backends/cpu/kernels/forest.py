"""Decision trees. Several descents advance together without branching, each hiding the others' loads."""

from collections.abc import Sequence

from onnxjit.backends.cpu.operations import OPERATIONS
from onnxjit.backends.cpu.render import prefetch, render
from onnxjit.backends.cpu.task import CACHE_LINE, TASKS_PER_THREAD, Task
from onnxjit.backends.cpu.values import Value
from onnxjit.ir import Dim, dims
from onnxjit.ir.dtypes import I32, I64
from onnxjit.ir.forest import LINK, MASK, THRESHOLD
from onnxjit.ir.plan import Kernel

CHAINS = 8  # as many as the integer registers hold
STEP_CYCLES = 2
SHALLOW = 8  # steps: taking them all costs less than a mispredicted early end
L1_SHARE = 16 << 10  # bytes of rows that stay in L1 beside a small tree
MAX_PREFETCHES = 48  # for each descent; with fewer rows than that needs, most of a tree is never visited


class _Block:
    """The keys and totals of some rows, in scratch. Each tree visits them all while it is in cache."""

    def __init__(self, task: Task, kernel: Kernel) -> None:
        self.task, self.output, self.attrs = task, kernel.output, kernel.attrs
        self.start, self.source, self.nodes, self.roots, self.values, self.offsets = kernel.operands
        self.pitch, self.targets = dims.estimate(self.source.shape[1]) + 1, dims.estimate(self.output.shape[2])
        self.node_bytes = dims.estimate(self.nodes.shape[1]) * self.nodes.dtype.itemsize
        self.is_large = dims.estimate(self.nodes.shape[0]) * self.node_bytes > task.target.l2_bytes // 2
        row_bytes = self.pitch * self.source.dtype.itemsize + self.targets * self.start.dtype.itemsize
        room = task.target.l2_bytes // 2 if self.is_large else L1_SHARE
        self.size = max(room // row_bytes // CHAINS, 4) * CHAINS
        most = dims.minimum(self.source.shape[0], self.size)
        self.keys = task.scratch(self.source.dtype, most * self.pitch)
        self.totals = task.scratch(self.start.dtype, most * self.targets)
        self.leaves = task.array(I64, CHAINS)

    def _width(self, count: Dim) -> int:
        return min(self.task.width(self.start.dtype), 1 << (dims.estimate(count) - 1).bit_length())

    def read(self, first: Dim, count: Dim) -> None:
        task = self.task
        for row in task.loop(count):
            self.keys[row * self.pitch] = 0
            for lanes in task.vectors(self.pitch - 1, task.width(self.source.dtype)):
                keys = render(task, self.source.at(first + row, lanes.index), lanes)
                (self.keys + (row * self.pitch + 1 + lanes.first)).store(keys, dims.estimate(lanes.count))
        for at in task.loop(count * self.targets):
            self.totals[at] = render(task, self.start.at())

    def write(self, part: Dim, first: Dim, count: Dim) -> None:
        task = self.task
        if self.targets == 1:  # so that the epilogue still works on vectors
            for lanes in task.vectors(count, task.width(self.start.dtype)):
                mask = task.value(lanes.index) < count
                totals = (self.totals + lanes.first).load(lanes.width, mask=mask)
                render(task, self.output.at(part, first + lanes.index, 0), lanes, totals)
            return
        for row in task.loop(count):
            for lanes in task.vectors(self.targets, self._width(self.targets)):
                totals = (self.totals + (row * self.targets + lanes.first)).load(
                    lanes.width, dims.estimate(lanes.count)
                )
                render(task, self.output.at(part, first + row, lanes.index), lanes, totals)

    def _root(self, tree: Dim) -> Value:
        return render(self.task, self.roots.at(tree)).to(I64)

    def _word(self, node: Value, word: int) -> Value:
        return render(self.task, self.nodes.at(self.task.symbol(node), word))

    def _descend(self, roots: Sequence[Value], rows: Sequence[Dim]) -> list[Value]:
        """The number of the leaf that each row reaches from its root."""
        task, bits = self.task, self.attrs["column_bits"]
        base = self.keys + rows[0] * self.pitch
        chains = [task.variable(root) for root in roots]
        # One way to end, either a count or all at leaves: there are not enough registers for both.
        going = task.variable(self.attrs["depth"])
        with task.repeat(lambda: going.value.differs(0)):
            links = task.value(0)
            for chain, row in zip(chains, rows, strict=True):
                node = chain.value
                word = self._word(node, LINK)
                link = word.view(I32 if word.dtype.itemsize == 4 else I64).to(I64)
                key = (base + (row - rows[0]) * self.pitch)[link & (2**bits - 1)]
                if self.nodes.shape[1] != MASK:
                    key = key & self._word(node, MASK)
                chain.set(node + (link >> bits) + (key > self._word(node, THRESHOLD)).to(I64))
                links = links | link
            going.set(going.value - 1 if self.attrs["depth"] <= SHALLOW else links)
        return [self._word(chain.value, THRESHOLD).to(I64) for chain in chains]

    def _collect(self, row: Dim, leaf: Value) -> None:
        task, number, count = self.task, self.task.symbol(leaf), self.values.shape[1]
        totals = self.totals + row * self.targets
        if count != self.targets:
            totals = totals + render(task, self.offsets.at(number)).to(I64)
        for lanes in task.vectors(count, self._width(count)):
            values = render(task, self.values.at(number, lanes.index), lanes).to(totals.dtype)
            place, used = totals + lanes.first, dims.estimate(lanes.count)
            place.store(OPERATIONS[self.attrs["combiner"]](place.load(lanes.width, used), values), used)

    def across_rows(self, groups: Dim, first_tree: Dim, end_tree: Dim) -> None:
        """One tree at a time for whole groups of rows. A large forest's next tree is fetched meanwhile."""
        task, per_line = self.task, CACHE_LINE // self.node_bytes
        lines = dims.ceil_div(
            dims.ceil_div(self.nodes.shape[0], self.roots.shape[0] * per_line), dims.maximum(groups, 1)
        )
        lines = task.let(lines * dims.at_most(lines, MAX_PREFETCHES)) if self.is_large else 0
        for tree in task.loop(first_tree, end_tree):
            root, following = self._root(tree), task.symbol(self._root(dims.minimum(tree + 1, end_tree - 1)))
            for group in task.loop(groups):
                for line in task.loop(lines):
                    ahead = self.nodes.at(following + (group * lines + line) * per_line, 0)
                    prefetch(task, ahead, frozenset([following]))
                rows = [group * CHAINS + chain for chain in range(CHAINS)]
                for row, leaf in zip(rows, self._descend([root] * CHAINS, rows), strict=True):
                    self._collect(row, leaf)

    def across_trees(self, row: Dim, first_tree: Dim, end_tree: Dim) -> None:
        """Several trees at a time for one row."""
        task = self.task
        for group in task.loop(dims.ceil_div(end_tree - first_tree, CHAINS)):
            tree = task.let(first_tree + group * CHAINS)
            roots = [self._root(dims.minimum(tree + chain, end_tree - 1)) for chain in range(CHAINS)]
            for chain, leaf in enumerate(self._descend(roots, [row] * CHAINS)):
                self.leaves[chain] = leaf
            for at in task.loop(task.let(dims.minimum(end_tree - tree, CHAINS))):
                self._collect(row, self.leaves[at])


def forest(task: Task, kernel: Kernel) -> None:
    """See `ir.forest`. A row meets its trees in order, whichever way it is taken through them."""
    block, (parts, rows, _) = _Block(task, kernel), kernel.output.shape
    trees, groups = block.roots.shape[0], dims.ceil_div(rows, CHAINS)
    cycles = rows * (trees * (kernel.attrs["depth"] + block.values.shape[1]) * STEP_CYCLES + block.pitch)
    units = task.divide(parts * groups, cycles, per_thread=1 if block.is_large else TASKS_PER_THREAD)
    for (part,), first_group, end_group in task.runs(*units, [parts, groups]):
        first_tree, end_tree = task.part(trees, task.passed(parts), part)
        end = task.let(dims.minimum(end_group * CHAINS, rows))
        blocks = task.let(dims.ceil_div((end_group - first_group) * CHAINS, block.size))
        for number in task.loop(blocks):
            low, high = task.part(task.let(end_group - first_group), blocks, number)
            first = task.let((first_group + low) * CHAINS)
            count = task.let(dims.minimum((high - low) * CHAINS, end - first))
            whole = task.let(count // CHAINS)
            block.read(first, count)
            with task.when(dims.less(0, whole)):
                block.across_rows(whole, first_tree, end_tree)
            for row in task.loop(whole * CHAINS, count):
                block.across_trees(row, first_tree, end_tree)
            block.write(part, first, count)
