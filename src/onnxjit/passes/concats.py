"""Concats that copy nothing: a part that other nodes read too is kept where the concat wants it."""

from collections.abc import Iterable, Iterator, Set
from typing import Any, NamedTuple

from onnxjit.ir import Dim, Graph, Shape, Symbol, Tensor, dims
from onnxjit.ir.build import remake, rewrite

MIN_RUN = 16  # contiguous elements: readers of a narrower part would lose more than its copy costs


class Home(NamedTuple):
    """A box in the buffer of the concat `root`."""

    root: Tensor
    corner: Shape

    def position(self, index: Shape) -> Dim:
        return dims.flatten([i + start for i, start in zip(index, self.corner, strict=True)], self.root.shape)


Homes = dict[Tensor, Home]


def share_prefixes(graph: Graph) -> Graph:
    """A concat that starts with all the parts of an earlier one, as in a dense block, extends that one."""
    outputs = set(graph.outputs)
    tries: dict[int, dict[Any, Any]] = {}  # by axis, and then part by part; None leads to the concat that ends there

    def rule(node: Tensor, parts: list[Tensor]) -> Tensor | None:
        if node.primitive != "concat" or node in outputs:  # nothing lies inside an output, so it would gain nothing
            return None
        level, shortest = tries.setdefault(node.attrs["axis"], {}), parts
        for number, part in enumerate(parts):
            if None in level:
                shortest = [level[None], *parts[number:]]
            level = level.setdefault(part, {})
        return level.setdefault(None, remake(node, shortest))

    return rewrite(graph, rule)


def places(concat: Tensor, home: Home) -> Iterator[tuple[Tensor, Home]]:
    """Each part, and where it belongs."""
    corner, axis = list(home.corner), concat.attrs["axis"]
    for part in concat.inputs:
        yield part, Home(home.root, tuple(corner))
        corner[axis] += part.shape[axis]


def _merges_axes(step: object) -> bool:
    if not isinstance(step, Tensor) or step.primitive != "reshape":
        return False
    return [n for n in step.shape if n != 1] != [n for n in step.inputs[0].shape if n != 1]


class Housing:
    """Fills in `homes`, as fusion walks the graph from its outputs."""

    def __init__(self, homes: Homes, results: Set[Tensor], bound: Set[Symbol]) -> None:
        self.homes, self.results, self.bound, self.vacancies = homes, results, bound, Homes()

    def open(self, concat: Tensor) -> None:
        self.vacancies.update(places(concat, self.homes.setdefault(concat, Home(concat, (0,) * concat.rank))))

    def nest(self, concat: Tensor) -> None:
        """For a concat that only one other concat reads."""
        self.homes[concat] = self.vacancies[concat]

    def offer(self, node: Tensor, views: Iterable[object]) -> None:
        """For a node that needs a buffer, but no dense one. Its readers see it through `views`."""
        if (home := self.vacancies.get(node)) is None:
            return
        if home.root in self.results:  # a loop may grow one in place, which moves its buffer
            return
        # The innermost axis that the node does not fill, where its contiguous runs end.
        axis = max(at for at, extent in enumerate(node.shape) if at == 0 or extent != home.root.shape[at])
        is_sized = not dims.symbols(*home.root.shape, *home.corner) & self.bound
        is_wide = dims.estimate(dims.product(node.shape[axis:])) >= MIN_RUN
        if is_sized and is_wide and not any(map(_merges_axes, views)):
            self.homes[node] = home
