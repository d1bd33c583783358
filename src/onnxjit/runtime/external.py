"""Which files a model may name as its external data."""

import os
from pathlib import Path

from onnxjit.errors import InvalidGraph


def _homes(folder: Path) -> list[Path]:
    """The model's folder. In a Hugging Face cache that holds only links: the model itself lies in `blobs`."""
    return [folder, *(parent.with_name("blobs") for parent in folder.parents if parent.name == "snapshots")]


def path_inside(folder: Path, location: str, stored: str) -> Path:
    """Neither `location` nor a link may lead out of `folder`. An error starts with `stored`."""
    try:
        folder, name = folder.resolve(), Path(os.path.normpath(location))
        path = (folder / name).resolve()
    except (OSError, RuntimeError, TypeError, ValueError) as error:
        raise InvalidGraph(f"{stored}, which is no usable path: {error}") from None
    if name.is_absolute() or ".." in name.parts or not any(map(path.is_relative_to, _homes(folder))):
        raise InvalidGraph(f"{stored}, which is not a relative path inside the model's folder")
    return path
