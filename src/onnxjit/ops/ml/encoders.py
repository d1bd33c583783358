"""Categories: from one kind of label to another, or to one-hot rows."""

from typing import Any

import numpy as np

from onnxjit import ir
from onnxjit.errors import InvalidArgument
from onnxjit.ir import Tensor, dtypes
from onnxjit.ops import strings
from onnxjit.ops.arguments import require_that
from onnxjit.ops.lookup import look_up
from onnxjit.ops.ml.scores import DOMAIN, Floats, Ints, Texts, vector
from onnxjit.ops.registry import operator
from onnxjit.ops.strings import Strings

Values = Tensor | Strings


def _type_name(x: Values) -> str:
    return "string" if isinstance(x, Strings) else x.dtype.name


def _table(name: str, floats: Floats = None, integers: Ints = None, texts: Texts = None, tensor: Any = None) -> Values:
    """The one of an attribute's forms that is given."""
    forms = [vector(floats), vector(integers, dtypes.I64), vector(texts, np.dtype(object))]
    given = [form for form in (*forms, np.ravel(() if tensor is None else tensor)) if form.size]
    if len(given) != 1:
        raise InvalidArgument(f"exactly one {name} attribute must hold values, got {len(given)}")
    return strings.stored(given[0])


def _mapped(x: Values, keys: Values, values: Values, default: Values, last: bool) -> Values:
    for role, given, wanted in (("input", x, keys), ("default", default, values)):
        if _type_name(given) != _type_name(wanted):
            raise InvalidArgument(f"the {role} must be {_type_name(wanted)}, got {given}")
    ir.require(keys.shape == values.shape, "it has {} keys but {} values", *keys.shape, *values.shape)
    bare = strings.bare
    found = look_up(bare(x), bare(keys), bare(values), ir.reshape(bare(default), ()), last)
    return strings.marked(found, isinstance(values, Strings))


@operator("LabelEncoder", domain=DOMAIN, values=True)
def label_encoder(
    x: Values,
    *,
    default_float: float = -0.0,
    default_int64: int = -1,
    default_string: str = "_Unused",
    default_tensor: np.ndarray | None = None,
    keys_floats: Floats = None,
    keys_int64s: Ints = None,
    keys_strings: Texts = None,
    keys_tensor: np.ndarray | None = None,
    values_floats: Floats = None,
    values_int64s: Ints = None,
    values_strings: Texts = None,
    values_tensor: np.ndarray | None = None,
) -> Values:
    """The value for each element's key, or the default. NaN may be a key."""
    keys = _table("keys_*", keys_floats, keys_int64s, keys_strings, keys_tensor)
    values = _table("values_*", values_floats, values_int64s, values_strings, values_tensor)
    if default_tensor is not None:
        default = strings.stored(np.asarray(default_tensor))
    elif isinstance(values, Strings):
        default = strings.constant(default_string)
    else:
        default = ir.constant(default_float if dtypes.is_float(values.dtype) else default_int64, values.dtype)
    return _mapped(x, keys, values, default, last=False)


@operator("CategoryMapper", domain=DOMAIN, values=True)
def category_mapper(
    x: Values,
    *,
    cats_int64s: Ints = None,
    cats_strings: Texts = None,
    default_int64: int = -1,
    default_string: str = "_Unused",
) -> Values:
    """From strings to their integers, or from integers to their strings."""
    integers, texts = ir.constant(vector(cats_int64s, dtypes.I64)), strings.constant(cats_strings or [])
    if isinstance(x, Strings):
        return _mapped(x, texts, integers, ir.constant(default_int64, dtypes.I64), last=True)
    return _mapped(x, integers, texts, strings.constant(default_string), last=True)


@operator("LabelEncoder", until=1, domain=DOMAIN, values=True)
def label_encoder_1(x: Values, *, classes_strings: Texts = None, **defaults: Any) -> Values:
    return category_mapper(x, cats_int64s=range(len(classes_strings or [])), cats_strings=classes_strings, **defaults)


@operator("OneHotEncoder", domain=DOMAIN, values=True)
def one_hot_encoder(x: Values, *, cats_int64s: Ints = None, cats_strings: Texts = None, zeros: int = 1) -> Tensor:
    """A new last axis with a 1 at each element's category. An unknown one gives zeros, or without `zeros` an error."""
    categories = _table("cats_*", integers=cats_int64s, texts=cats_strings)
    numbers, keys = (
        np.arange(ir.static_dim(categories.shape[0]), dtype=np.int32),
        x if isinstance(x, Strings) else ir.cast(x, dtypes.I64),
    )
    found = strings.bare(_mapped(keys, categories, ir.constant(numbers), ir.constant(-1, dtypes.I32), last=True))
    if isinstance(x, Tensor) and dtypes.is_float(x.dtype):
        found = ir.where(ir.equal(x, x), found, -1)  # the cast made NaN into 0
    if not zeros:
        require_that(ir.reduce("min", found, range(found.rank)) >= 0, "a value is in no category, and zeros is 0")
    return ir.cast(ir.equal(found[..., None], ir.constant(numbers)), dtypes.F32)
