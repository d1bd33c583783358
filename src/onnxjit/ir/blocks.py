"""Values that each serve a block of positions, as the scales of quantised weights do."""

from onnxjit.ir import dims, movement
from onnxjit.ir.build import WIDENING_LIMIT, simplifies
from onnxjit.ir.dims import Dim
from onnxjit.ir.graph import Tensor


def spread(x: Tensor, axis: int, block_size: int, extent: Dim) -> Tensor:
    """The first `extent` positions of `axis`, once each element is repeated `block_size` times along it."""
    head, count, tail = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    block_size = min(block_size, extent if isinstance(extent, int) else dims.MAX_EXTENT)
    repeated = movement.expand(movement.reshape(x, (*head, count, 1, *tail)), (*head, count, block_size, *tail))
    return movement.narrow(movement.reshape(repeated, (*head, count * block_size, *tail)), axis, 0, extent)


@simplifies("reshape")
def _keep_unfolded(node: Tensor) -> Tensor | None:
    """Folding spread scales would make them several times as large as the weights that they belong to."""
    (x,) = node.inputs
    if x.primitive != "broadcast" or dims.estimate(node.size) <= WIDENING_LIMIT:
        return None
    source = x.inputs[0]
    for merged, _ in movement.reshape_groups(x.shape, node.shape):
        is_repeated = [source.shape[axis] == 1 for axis in merged if x.shape[axis] != 1]
        if any(is_repeated) and not is_repeated[0]:
            return node
    return None
