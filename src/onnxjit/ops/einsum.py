"""Einstein summation, as a chain of matrix products."""

import re
from collections.abc import Collection, Sequence

from onnxjit import ir
from onnxjit.errors import InvalidArgument
from onnxjit.ir import Dim, Tensor, dims
from onnxjit.ops.registry import operator

Labels = list[str]  # of a tensor's axes: letters, and for an ellipsis the distance from its end


def _labels(term: str, ellipsis_rank: int) -> Labels:
    head, ellipsis, tail = term.partition("...")
    if not re.fullmatch("[A-Za-z]*", head + tail):
        raise InvalidArgument(f"a term must be letters with at most one ellipsis, got {term!r}")
    return [*head, *(map(str, reversed(range(ellipsis_rank))) if ellipsis else ()), *tail]


def _parse(equation: str, operands: Sequence[Tensor]) -> tuple[list[Labels], Labels]:
    left, arrow, right = equation.replace(" ", "").partition("->")
    if len(terms := left.split(",")) != len(operands):
        raise InvalidArgument(f"{equation!r} has {len(terms)} terms for {len(operands)} inputs")
    spare = [x.rank - len(term.replace(".", "")) for term, x in zip(terms, operands, strict=True)]
    inputs = list(map(_labels, terms, spare))
    for term, labels, x in zip(terms, inputs, operands, strict=True):
        if len(labels) != x.rank:
            raise InvalidArgument(f"the term {term!r} does not fit {x}")
    if not arrow:
        right = "..." + "".join(sorted(letter for letter in left if letter.isalpha() and left.count(letter) == 1))
    output = _labels(right, max(spare))
    if len(set(output)) != len(output) or not set(output) <= set().union(*inputs):
        raise InvalidArgument(f"the output's labels must be distinct and occur in an input, got {equation!r}")
    return inputs, output


def _reduced(x: Tensor, labels: Labels, needed: Collection[str]) -> tuple[Tensor, Labels]:
    """`x` with the diagonal of each repeated label, summed over the labels that are not needed."""
    extents = dict(zip(labels, x.shape, strict=True))
    if len(extents) < len(labels):
        grid = dict(zip(extents, ir.coordinates(list(extents.values())), strict=True))
        x = ir.conform(x, [extents[label] for label in labels], "an input with a repeated label")
        x = ir.gather(x, [grid[label] for label in labels])
    summed = [axis for axis, label in enumerate(extents) if label not in needed]
    return ir.reduce("add", x, summed, keepdims=False), [label for label in extents if label in needed]


def _ordered(x: Tensor, labels: Labels, order: Labels) -> Tensor:
    return ir.transpose(x, [labels.index(label) for label in order])


def _contract(a: Tensor, left: Labels, b: Tensor, right: Labels, needed: Collection[str]) -> tuple[Tensor, Labels]:
    """The product of two operands, summed over the shared labels that are not needed."""
    batch = [label for label in left if label in right and label in needed]
    inner = [label for label in left if label in right and label not in needed]
    rows, columns = [label for label in left if label not in right], [label for label in right if label not in left]
    a, b = _ordered(a, left, batch + rows + inner), _ordered(b, right, batch + inner + columns)
    start, a_inner, b_columns = len(batch), len(batch + rows), len(batch + inner)
    depth = ir.broadcast_shapes(a.shape[a_inner:], b.shape[start:b_columns])
    height, width = a.shape[start:a_inner], b.shape[b_columns:]

    def matrices(x: Tensor, first: Sequence[Dim], second: Sequence[Dim]) -> Tensor:
        whole = ir.broadcast_to(x, (*x.shape[:start], *first, *second))
        return ir.reshape(whole, (*x.shape[:start], dims.product(first), dims.product(second)))

    a, b = matrices(a, height, depth), matrices(b, depth, width)
    product = a @ b if inner else a * b
    return ir.reshape(product, (*product.shape[:start], *height, *width)), batch + rows + columns


@operator("Einsum")
def einsum(*operands: Tensor, equation: str) -> Tensor:
    """The sum of products that `equation` spells, as in NumPy."""
    inputs, output = _parse(equation, operands)
    y, labels = _reduced(operands[0], inputs[0], set(output).union(*inputs[1:]))
    for index in range(1, len(operands)):
        needed = set(output).union(*inputs[index + 1 :])
        y, labels = _contract(y, labels, *_reduced(operands[index], inputs[index], needed.union(labels)), needed)
    return _ordered(y, labels, output)
