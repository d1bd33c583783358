"""The disk cache as a whole: what it holds, and emptying it."""

from typing import NamedTuple

from onnxjit.runtime import cache


class Usage(NamedTuple):
    folder: str
    files: int
    bytes: int
    limit_bytes: int


def usage() -> Usage:
    sizes = cache.files()
    return Usage(str(cache.folder()), len(sizes), sum(sizes.values()), cache.limit_bytes())


def clear() -> None:
    for path in cache.files():
        path.unlink(missing_ok=True)
