"""The work of the text operators. Each function takes a node's attributes and makes a function on arrays of ids."""

import itertools
import math
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from onnxjit.errors import InvalidArgument
from onnxjit.runtime import strings
from onnxjit.runtime.host import Function

Splitter = Callable[[str], Sequence[str]]
# Patterns such as [a-z]+ or \b\w\w+\b. Python matches them as RE2 does, and gives all matches in one quick call.
_SIMPLE = re.compile(r"(\\w|\[(a-z|A-Z|0-9|\w)+\])+\+|\\b(\\w)+\+\\b", re.ASCII)


def _texts(ids: np.ndarray) -> list[str]:
    return strings.current.get().texts(ids.reshape(-1)).tolist()


def _ids(texts: Any, shape: Sequence[int]) -> np.ndarray:
    return strings.current.get().ids(texts).reshape(shape)


def _padded(rows: Sequence[Sequence[str]], shape: Sequence[int], pad: str) -> list[np.ndarray]:
    """The rows along a new last axis, and their lengths."""
    lengths = np.fromiter(map(len, rows), np.int64, len(rows))
    width = lengths.max(initial=0)
    is_used = np.arange(width) < lengths[:, None]
    ids = np.full(is_used.shape, strings.current.get()[pad])
    ids[is_used] = _ids(itertools.chain.from_iterable(rows), [-1])
    return [ids.reshape(*shape, width), lengths.reshape(shape)]


def _expression(pattern: str) -> Any:
    """RE2 is the syntax that ONNX names, and no pattern can make it backtrack. It gets bytes, which is faster."""
    import re2  # type: ignore

    options = re2.Options()
    options.longest_match, options.log_errors = True, False
    try:
        return re2.compile(pattern.encode(), options)
    except re2.error as error:
        raise InvalidArgument(f"{pattern!r} is no regular expression: {error.args[0].decode()}") from None


def concat() -> Function:
    return lambda x, y: [_ids(map(str.__add__, _texts(x), _texts(y)), x.shape)]


def split(delimiter: str, maxsplit: int) -> Function:
    def parts(text: str) -> list[str]:
        return text.split(delimiter, maxsplit) if delimiter and text else text.strip().split(None, maxsplit)

    return lambda x: _padded(list(map(parts, _texts(x))), x.shape, "")


def full_match(pattern: str) -> Function:
    match = _expression(pattern).fullmatch
    return lambda x: [np.array([match(text.encode()) is not None for text in _texts(x)], bool).reshape(x.shape)]


def _lower(text: str) -> str:
    """Letter by letter, as onnxruntime does. Python would make two letters of İ, and treat a last Σ differently."""
    return text.replace("İ", "i").replace("Σ", "σ").lower()  # noqa: RUF001


def _upper(text: str) -> str:
    whole = text.upper()
    return whole if len(whole) == len(text) else "".join(c if len(c.upper()) > 1 else c.upper() for c in text)


def normalize(action: str, is_case_sensitive: bool, stopwords: Sequence[str]) -> Function:
    fold = str if is_case_sensitive else _lower
    change, stopped = {"LOWER": _lower, "UPPER": _upper}.get(action, str), set(map(fold, stopwords))

    def normalized(x: np.ndarray) -> list[np.ndarray]:
        kept = [text for text in _texts(x) if fold(text) not in stopped] if stopped else _texts(x)
        return [_ids(map(change, kept or [""]), [-1])]

    return normalized


def _next_character(data: bytes, at: int) -> int:
    at += 1
    while at < len(data) and data[at] & 0xC0 == 0x80:
        at += 1
    return at


def _matches(pattern: str, shortest: int) -> Splitter:
    if shortest == 1 and _SIMPLE.fullmatch(pattern):
        return re.compile(pattern, re.ASCII).findall
    search = _expression(pattern).search

    def matches(data: bytes) -> Iterator[str]:
        at = 0
        while at < len(data) and (match := search(data, at)):
            if len(token := match.group().decode()) >= shortest:
                yield token
            at = match.end() if len(token) >= shortest else _next_character(data, match.start())

    return lambda text: list(matches(text.encode()))


def _separated(patterns: Sequence[str], shortest: int) -> Splitter:
    searches = [_expression(pattern).search for pattern in patterns]

    def between(search: Callable[..., Any], data: bytes) -> Iterator[bytes]:
        at = 0
        while at < len(data) and (match := search(data, at)):
            yield data[at : match.start()]
            at = max(match.end(), _next_character(data, match.start()))
        yield data[at:]

    def tokens(text: str) -> list[str]:
        parts = [text.encode()]
        for search in searches:
            parts = [part for whole in parts for part in between(search, whole) if len(part.decode()) >= shortest]
        return [part.decode() for part in parts]

    return tokens


def tokenize(pattern: str, separators: Sequence[str], shortest: int, mark: bool, pad: str) -> Function:
    tokens: Splitter = list
    if separators and separators != [""]:
        tokens = _separated(separators, shortest)
    elif not separators and pattern != ".":
        tokens = _matches(pattern, shortest)

    def tokenized(x: np.ndarray) -> list[np.ndarray]:
        rows = list(map(tokens, _texts(x)))
        return _padded([["\x02", *row, "\x03"] for row in rows] if mark and any(rows) else rows, x.shape, pad)[:1]

    return tokenized


def ranks() -> Function:
    """Integers in the order of their strings."""
    return lambda x: [np.unique(np.array(_texts(x), object), return_inverse=True)[1].reshape(x.shape)]


def spell(float_format: str) -> Function:
    def spelled(number: float) -> str:
        if isinstance(number, int):
            return f"{number:d}"
        return format(number, float_format) if math.isfinite(number) else str(number).upper().replace("NAN", "NaN")

    return lambda x: [_ids(map(spelled, x.reshape(-1).tolist()), x.shape)]


def _integer(text: str) -> int:
    try:
        return int(text)
    except ValueError:
        return int(float(text))


def parse(dtype: str) -> Function:
    number = float if dtype == "float64" else _integer
    return lambda x: [np.array(list(map(number, _texts(x))), dtype).reshape(x.shape)]
