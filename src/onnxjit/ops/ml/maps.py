"""The operators that make or read maps."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from onnxjit import ir
from onnxjit.errors import InvalidArgument
from onnxjit.ir import Tensor, dims, dtypes
from onnxjit.ops import strings, text
from onnxjit.ops.arguments import require_that
from onnxjit.ops.containers import Map
from onnxjit.ops.lookup import positions
from onnxjit.ops.ml.scores import DOMAIN
from onnxjit.ops.registry import operator
from onnxjit.ops.strings import Strings

_CASTS = {"TO_FLOAT": dtypes.F32, "TO_INT64": dtypes.I64}


def _placed(values: Tensor, at: Tensor, count: int, fill: Any) -> Tensor:
    """A vector that holds `values` at their positions below `count`, and `fill` elsewhere."""
    return ir.scatter(ir.full([count + 1], fill, values.dtype), [ir.minimum(at, count)], values)[:count]


@operator("ZipMap", domain=DOMAIN)
def zip_map(x: Tensor, *, classlabels_int64s: Sequence[int] = (), classlabels_strings: Sequence[str] = ()) -> Map:
    """For each row, a map from the labels to its values."""
    if bool(classlabels_int64s) == bool(classlabels_strings):
        raise InvalidArgument("it needs classlabels_int64s or classlabels_strings, but not both")
    ir.require(x.rank in (1, 2), "expected shape [C] or [N, C], got rank {}", x.rank)
    labels: Sequence[Any] = classlabels_int64s or classlabels_strings
    rows = ir.conform(x, [*x.shape[:-1], len(labels)], "the input")
    rows = ir.reshape(rows, [dims.product(x.shape[:-1]), len(labels)])
    order = sorted(range(len(labels)), key=labels.__getitem__)  # onnxruntime's dicts are sorted
    keys = [labels[at] for at in order]
    values = rows if order == sorted(order) else ir.take(rows, ir.constant(order), 1)
    return Map(strings.constant(keys) if classlabels_strings else ir.constant(keys, dtypes.I64), values)


@operator("DictVectorizer", domain=DOMAIN, values=True)
def dict_vectorizer(
    x: Map, *, int64_vocabulary: Sequence[int] = (), string_vocabulary: Sequence[str] = ()
) -> Tensor | Strings:
    """One row with the map's value for each key of a vocabulary, or 0."""
    has_text = isinstance(x.keys, Strings)
    keys = strings.ids(string_vocabulary) if has_text else np.array(int64_vocabulary, dtypes.I64)
    ir.require(keys.size > 0, f"{'string' if has_text else 'int64'}_vocabulary is missing")
    distinct, columns = np.unique(keys, return_inverse=True)
    found = _placed(strings.bare(x.values), positions(strings.bare(x.keys), distinct), distinct.size, 0)
    return strings.marked(ir.take(found, ir.constant(columns[None]), 0), isinstance(x.values, Strings))


@operator("CastMap", domain=DOMAIN, values=True)
def cast_map(x: Map, *, cast_to: str = "TO_FLOAT", map_form: str = "DENSE", max_map: int = 1) -> Tensor | Strings:
    """One row of a map's values, in the order of their keys or, if SPARSE, at those positions."""
    if cast_to not in (*_CASTS, "TO_STRING") or map_form not in ("DENSE", "SPARSE"):
        raise InvalidArgument(f"cannot make {map_form!r} values {cast_to!r}")
    if cast_to == "TO_STRING":  # spelled as onnxruntime does
        values, fill = (
            strings.bare(x.values if isinstance(x.values, Strings) else text.spelled(x.values, "f")),
            strings.ids("0.f"),
        )
    else:
        numbers = text.parsed(x.values, _CASTS[cast_to]) if isinstance(x.values, Strings) else x.values
        values, fill = ir.cast(numbers, _CASTS[cast_to]), np.array(0)
    if map_form == "SPARSE":
        keys = strings.bare(x.keys)
        ir.require(max_map > 0, "max_map must be positive, got {}", max_map)
        require_that(ir.reduce("min", keys, [0]) >= 0, "a key is negative")
        values = _placed(values, keys, max_map, fill)
    return strings.marked(values[None], cast_to == "TO_STRING")
