"""Fusion: which nodes get a buffer, and which anchor each kernel is built around.

Every other node is computed where it is read. The graph is walked from its outputs, and each node learns
its sites: the places in kernels that would compute it.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from onnxjit.ir import Graph, Tensor, dims, dtypes, movement, primitives, uniform
from onnxjit.ir.simplify import DIM_FUNCTIONS
from onnxjit.passes.concats import Homes, Housing

MAX_DEPTH = 40  # of one fused expression
MAX_NODES = 400  # in one kernel; more would compile slowly and gain nothing
MAX_REPEATS = 4  # of a cheap step; without a limit, each kernel along a chain would repeat all the steps before it
_CHEAP = ("add", "sub", "mul", "neg", "cast")
_INLINED = primitives.MOVEMENT | {"stored", "blocked"}
_WIDENING = _INLINED | {"cast", "and", "shl", "shr"}
_UNANCHORED = primitives.ELEMENTWISE | _INLINED | primitives.SOURCES | {"gather", "concat", "scatter", "result"}
_STREAMING = ("reduce", "normalize", "softmax", "scan", "argsort")  # these read each element once, where it lies


@dataclass(frozen=True)
class Site:
    kernel: tuple[Tensor, int]  # the stored node, and which of its parts if it is a concat
    path: tuple[object, ...] = ()  # what changes the index on the way from the kernel's output
    repeats: bool = False  # whether each element is read several times
    needs_copy: bool = False  # whether the kernel must copy its operand in order to compute anything here


@dataclass
class Fusion:
    stored: set[Tensor] = field(default_factory=set)
    anchors: dict[tuple[Tensor, int], Tensor] = field(default_factory=dict)
    nested: set[Tensor] = field(default_factory=set)  # concats whose parts go straight into another concat's buffer
    homes: Homes = field(default_factory=dict)  # of each concat, and of each stored node that lies inside one


def underlying(node: Tensor) -> Tensor:
    """The node whose memory can serve as `node`'s."""
    while node.primitive in ("reshape", "stored"):
        node = node.inputs[0]
    return node


def _index_arithmetic(nodes: list[Tensor]) -> set[Tensor]:
    """Nodes that cost nothing to repeat, because they become part of an address."""
    found: set[Tensor] = set()
    for node in nodes:
        if node.dtype != dtypes.I64:
            continue
        if node.primitive in DIM_FUNCTIONS or node.primitive in primitives.MOVEMENT:
            if found.issuperset(node.inputs):
                found.add(node)
        elif node.primitive in ("iota", "dims") or uniform(node) is not None:
            found.add(node)
    return found


def _widened_weights(nodes: list[Tensor]) -> set[Tensor]:
    """Cheap steps from constants that are too large to fold. Storing one would move more bytes than it saves."""
    found: set[Tensor] = set()
    for node in nodes:
        if node.primitive == "constant" or (node.primitive in _WIDENING and found.issuperset(node.inputs)):
            found.add(node)
    return found


def _widens_buffer(node: Tensor) -> bool:
    x = node.inputs[0]
    return node.primitive == "cast" and x.primitive == "stored" and x.dtype.itemsize < node.dtype.itemsize


def _operand_sites(node: Tensor, number: int, sites: set[Site]) -> set[Site]:
    primitive = node.primitive
    if primitive in primitives.ELEMENTWISE or (primitive == "gather" and number):
        return sites
    if primitive == "concat":
        return {Site((node, number))}
    repeats = primitive in ("broadcast", "unfold") or (primitive == "pad" and number == 1)
    if primitive == "gather":
        repeats = dims.estimate(node.size) > dims.estimate(node.inputs[0].size)
    needs_copy = primitive not in _UNANCHORED and primitive not in _STREAMING
    return {
        Site(site.kernel, (*site.path, node, number), site.repeats or repeats, site.needs_copy or needs_copy)
        for site in sites
    }


def _levels(node: Tensor) -> int:
    """How much deeper `node` makes an expression."""
    x = node.inputs[0]
    if node.primitive == "pad":  # a choice for each side
        return sum(padded != extent for padded, extent in zip(node.shape, x.shape, strict=True))
    if (node.primitive, x.primitive) != ("reshape", "transpose"):
        return 1
    # Merging transposed axes takes divisions that never cancel, and each one nests inside the last.
    groups = movement.reshape_groups(x.shape, node.shape)
    return 12 if any(sum(x.shape[axis] != 1 for axis in old) > 1 for old, _ in groups) else 1


def _could_be_epilogue(node: Tensor, users: Mapping[Tensor, Sequence[Tensor | None]]) -> bool:
    """Whether storing the elementwise `node` spares storing an anchor's result that is at least as large."""
    inside, pending = {node}, [node]
    while pending and len(inside) < MAX_NODES:
        for operand in pending.pop().inputs:
            if operand in inside or not inside.issuperset(users[operand]):
                continue
            if operand.primitive in primitives.ELEMENTWISE:
                inside.add(operand)
                pending.append(operand)
            elif operand.primitive not in _UNANCHORED and operand.dtype.itemsize >= node.dtype.itemsize:
                return True
    return False


def fuse(graph: Graph) -> Fusion:
    users = graph.users()
    free = _index_arithmetic(list(users))
    weights = _widened_weights(list(users))
    fusion = Fusion({underlying(result) for result in graph.results()})
    housing = Housing(fusion.homes, set(fusion.stored), graph.binds.keys())
    sites: dict[Tensor, set[Site]] = defaultdict(set)
    depths: dict[Tensor, int] = defaultdict(int)
    sizes: dict[tuple[Tensor, int], int] = defaultdict(int)

    def is_worth_repeating(node: Tensor, times: int) -> bool:
        """A cheap step from one tensor that is in memory anyway."""
        large = [underlying(x) for x in node.inputs if x.primitive != "broadcast"]
        if node.primitive not in _CHEAP or len(large) != 1:
            return False
        return not large[0].inputs or (len(users[large[0]]) > 1 and times <= MAX_REPEATS)

    def is_only_a_part(node: Tensor) -> bool:
        user, *others = users[node]
        return not others and user is not None and user.primitive == "concat" and user.inputs.count(node) == 1

    def is_fused(node: Tensor, here: set[Site]) -> bool:
        if depths[node] > MAX_DEPTH or any(sizes[site.kernel] > MAX_NODES for site in here):
            return False
        if node.primitive in _INLINED or node in free or _widens_buffer(node):
            return True
        is_prologue = node.primitive in primitives.ELEMENTWISE and any(site.needs_copy for site in here)
        if is_prologue and _could_be_epilogue(node, users):
            return False
        if node.primitive in primitives.ELEMENTWISE or node.primitive == "gather":
            is_wasteful = any(site.repeats for site in here) and node not in weights
            return not is_wasteful and (len(here) == 1 or is_worth_repeating(node, len(here)))
        site = next(iter(here))
        return len(here) == 1 and not site.path and site.kernel not in fusion.anchors

    for node in reversed(users):
        if node.primitive in ("stored", "if", "loop"):
            fusion.stored.update(map(underlying, node.inputs))
        if node.primitive == "host":
            fusion.stored.update(map(underlying, node.inputs[1:]))
        if node.primitive in ("if", "loop", "host", "result", "extent") or not node.inputs:
            continue
        here = sites.pop(node, set())
        if not here and node not in fusion.stored:
            continue  # a reshape that shares its operand's memory
        if node.primitive == "concat" and node not in fusion.stored and is_only_a_part(node):
            fusion.nested.add(node)
            housing.nest(node)
            depths[node] = 0
        elif node in fusion.stored or node.primitive in ("concat", "scatter") or not is_fused(node, here):
            if node not in fusion.stored and node.primitive != "scatter":
                housing.offer(node, (step for site in here for step in site.path))
            fusion.stored.add(node)
            here, depths[node] = {Site((node, 0))}, 0
        if node.primitive == "concat":
            housing.open(node)
        if node.primitive not in _UNANCHORED:
            fusion.anchors[next(iter(here)).kernel] = node
        for site in here:
            sizes[site.kernel] += node.primitive not in _INLINED
        for number, operand in enumerate(node.inputs):
            sites[operand] |= _operand_sites(node, number, here)
            depths[operand] = max(depths[operand], depths[node] + _levels(node))
    return fusion
