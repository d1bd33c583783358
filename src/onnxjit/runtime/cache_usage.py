"""The disk cache as a whole: what it holds, and emptying it."""

import contextlib
import re
from pathlib import Path
from typing import NamedTuple

from onnxjit.runtime import cache


class Usage(NamedTuple):
    folder: str
    files: int
    bytes: int
    limit_bytes: int


def _sizes() -> dict[Path, int]:
    sizes = {}
    for path in cache.folder().iterdir() if cache.folder().exists() else ():
        with contextlib.suppress(FileNotFoundError):  # another process is evicting
            if re.fullmatch(cache._OUR_NAMES, path.name):
                sizes[path] = path.stat().st_size
    return sizes


def usage() -> Usage:
    sizes = _sizes()
    return Usage(str(cache.folder()), len(sizes), sum(sizes.values()), cache._limit())


def clear() -> None:
    for path in _sizes():
        path.unlink(missing_ok=True)
