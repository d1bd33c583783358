"""Operators that look inside strings or decode images. They run in Python, in `runtime/`."""

from collections.abc import Sequence
from typing import Any

from onnxjit import ir
from onnxjit.errors import InvalidArgument
from onnxjit.ir import DType, Tensor, dims, dtypes
from onnxjit.ir.control import Results
from onnxjit.ops.arguments import check_option
from onnxjit.ops.registry import operator
from onnxjit.ops.strings import Strings
from onnxjit.runtime.host import prepared


def _call(function: str, operands: Sequence[Tensor], results: Results, **arguments: Any) -> list[Tensor]:
    prepared(function, arguments)  # so that a bad attribute is refused when the model is opened
    return ir.host(function, operands, results, **arguments)


def spelled(x: Tensor, float_format: str = ".8g") -> Strings:
    """Numbers as text."""
    return Strings(_call("text.spell", [ir.widen(x)], [(x.shape, dtypes.I64)], float_format=float_format)[0])


def parsed(x: Strings, like: DType) -> Tensor:
    """Text as numbers, in a wide type from which they can become `like`."""
    dtype = like if like == dtypes.U64 else dtypes.I64 if dtypes.is_integer(like) else dtypes.F64
    return _call("text.parse", [x.ids], [(x.shape, dtype)], dtype=dtype.name)[0]


def ranks(x: Strings) -> Tensor:
    """Integers that sort as the strings do."""
    return _call("text.ranks", [x.ids], [(x.shape, dtypes.I64)])[0]


@operator("StringConcat", values=True)
def string_concat(x: Strings, y: Strings) -> Strings:
    """Each string of x, followed by that of y."""
    pair = ir.broadcast(x.ids, y.ids)
    return Strings(_call("text.concat", pair, [(pair[0].shape, dtypes.I64)])[0])


@operator("StringSplit", values=True)
def string_split(x: Strings, *, delimiter: str = "", maxsplit: int = -1) -> tuple[Strings, Tensor]:
    """The parts of each string along a new last axis, padded with empty strings, and their number."""
    results: Results = [((*x.shape, None), dtypes.I64), (x.shape, dtypes.I64)]
    parts, counts = _call("text.split", [x.ids], results, delimiter=delimiter, maxsplit=maxsplit)
    return Strings(parts), counts


@operator("RegexFullMatch", values=True)
def regex_full_match(x: Strings, *, pattern: str = "") -> Tensor:
    """Whether the whole of each string matches a pattern in RE2's syntax."""
    return _call("text.full_match", [x.ids], [(x.shape, dtypes.BOOL)], pattern=pattern)[0]


@operator("StringNormalizer", values=True)
def string_normalizer(
    x: Strings,
    *,
    case_change_action: str = "NONE",
    is_case_sensitive: int = 0,
    locale: str = "",
    stopwords: Sequence[str] = (),
) -> Strings:
    """The strings that are no stop words, in a chosen case. Unicode's rules serve for every locale."""
    check_option("case_change_action", case_change_action, ("NONE", "LOWER", "UPPER"))
    ir.require(x.rank in (1, 2), "expected shape [C] or [1, C], got rank {}", x.rank)
    row = ir.conform(x.ids, [*[1] * (x.rank - 1), x.shape[-1]], "the input")
    count = None if stopwords else dims.maximum(row.size, 1)
    options = {"action": case_change_action, "is_case_sensitive": is_case_sensitive, "stopwords": stopwords}
    (kept,) = _call("text.normalize", [row], [([count], dtypes.I64)], **options)
    return Strings(ir.along(kept, -1, x.rank))


@operator("Tokenizer", domain="com.microsoft", values=True)
def tokenizer(
    x: Strings, *, mark: int, mincharnum: int, pad_value: str, separators: Sequence[str] = (), tokenexp: str = ""
) -> Strings:
    """The tokens of each string along a new last axis: what matches `tokenexp`, or lies between `separators`."""
    if not isinstance(x, Strings) or x.rank not in (1, 2):
        raise InvalidArgument(f"expected strings of rank 1 or 2, got {x}")
    if not (separators or tokenexp) or mincharnum < 1:
        raise InvalidArgument("it needs separators or a tokenexp, and a positive mincharnum")
    options = {"pattern": tokenexp, "separators": separators, "shortest": mincharnum, "mark": mark, "pad": pad_value}
    return Strings(_call("text.tokenize", [x.ids], [((*x.shape, None), dtypes.I64)], **options)[0])


@operator("ImageDecoder")
def image_decoder(encoded_stream: Tensor, *, pixel_format: str = "RGB") -> Tensor:
    """The pixels [height, width, channels] of an image file's bytes. It needs Pillow."""
    check_option("pixel_format", pixel_format, ("RGB", "BGR", "Grayscale"))
    sizes = (None, None, 1 if pixel_format == "Grayscale" else 3)
    return _call("images.decode", [encoded_stream], [(sizes, dtypes.U8)], pixel_format=pixel_format)[0]
