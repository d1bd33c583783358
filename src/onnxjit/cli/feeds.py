"""A model's feed, from the files and shapes on the command line."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from onnxjit.api import signature as signatures
from onnxjit.api.feeds import Declaration, Shapes, narrowed
from onnxjit.api.session import InferenceSession
from onnxjit.cli import files, terminal
from onnxjit.errors import InvalidArgument
from onnxjit.runtime.program import dtype_named


def feed_for(session: InferenceSession, texts: Sequence[str] | None, given: Shapes, seed: int = 0) -> dict[str, Any]:
    """The values in the files, and made-up ones for the other inputs."""
    signature = session._engine.signature
    parts = {part["name"]: part for part in (*signature["inputs"], *signature["overridable"])}
    required = {name: kind for name, kind, _ in signatures.shown(signature, "inputs")}
    feed = _read(texts or (), required | {x.name: x.type for x in session.get_overridable_initializers()})
    tensors = {name: value for name, value in feed.items() if isinstance(value, np.ndarray)}
    for name, array in tensors.items():
        if files.is_narrow(dtype := dtype_named(parts[name]["dtype"])) and array.dtype.kind in "iuf":
            feed[name] = array.astype(dtype)
        if name in given and tuple(given[name]) != array.shape:
            raise InvalidArgument(f"--shape gives {name!r} {list(given[name])}, but its file has {list(array.shape)}")
    read = {name: array.shape for name, array in tensors.items() if name in required}
    shapes, random = settled(signature["inputs"], {**given, **read}), np.random.default_rng(seed)
    for name, kind in required.items():
        if name not in feed and not kind.startswith("optional"):
            feed[name] = _made_up(parts[name], kind, shapes.get(name), random)
    return feed


def settled(inputs: Sequence[Declaration], given: Shapes) -> dict[str, tuple[Any, ...]]:
    """The shapes that are wholly known."""
    shapes = narrowed(inputs, given)
    return {name: shape for name, shape in shapes.items() if all(isinstance(size, int) for size in shape)}


def _made_up(part: Declaration, kind: str, shape: Sequence[int] | None, random: np.random.Generator) -> np.ndarray:
    """Integers are 1, which is a valid index, mask, length and token nearly everywhere."""
    name = part["name"]
    if not kind.startswith("tensor") or kind == "tensor(string)":
        raise InvalidArgument(f"cannot make up a value of type {kind} for the input {name!r}: give it in a file")
    if shape is None:
        form = "declares no shape" if part["shape"] is None else f"has shape {terminal.shape_text(part['shape'])}"
        raise InvalidArgument(f"the input {name!r} {form}: give its sizes with --shape, or a file")
    dtype = dtype_named(part["dtype"])
    try:
        return random.standard_normal(shape).astype(dtype) if "float" in dtype.name else np.ones(shape, dtype)
    except (ValueError, MemoryError) as error:
        raise InvalidArgument(f"cannot make up the input {name!r} with shape {list(shape)}: {error}") from None


def _split(text: str, names: Sequence[str]) -> tuple[str | None, Path]:
    """Both a name and a path may hold an equals sign."""
    name = max((name for name in names if text.startswith(f"{name}=")), key=len, default=None)
    if name is not None:
        return name, Path(text[len(name) + 1 :])
    if "=" in text and not Path(text).exists():
        raise InvalidArgument(f"the model's inputs are {list(names)}, not {text.partition('=')[0]!r}")
    return None, Path(text)


def _from_archive(path: Path, name: str | None, names: Sequence[str]) -> dict[str, np.ndarray]:
    stored, originals = files.read_npz(path), {files.member_name(name): name for name in names}
    if name is not None and len(stored) == 1:
        return dict(zip([name], stored.values(), strict=True))
    arrays = {member if member in names else originals.get(member, member): x for member, x in stored.items()}
    wanted = names if name is None else [name]
    if not (found := {name: arrays[name] for name in wanted if name in arrays}):
        raise InvalidArgument(f"{str(path)!r} holds {list(arrays)}, but none of {list(wanted)}")
    if name is None and (unknown := [member for member in arrays if member not in names]):
        raise InvalidArgument(f"{str(path)!r} holds {unknown}, but the model's inputs are {list(names)}")
    return found


def _read(texts: Sequence[str], kinds: Mapping[str, str]) -> dict[str, Any]:
    """A file without a name is an archive of inputs, or else the first input that has no value yet."""
    feed: dict[str, Any] = {}
    for name, path in sorted((_split(text, list(kinds)) for text in texts), key=lambda pair: pair[0] is None):
        if path.suffix == ".npz":
            values = _from_archive(path, name, list(kinds))
        elif (name := name or next((name for name in kinds if name not in feed), None)) is None:
            raise InvalidArgument(f"no input is left for {str(path)!r}: the model has only {list(kinds)}")
        else:
            values = {name: files.read_pb(path, kinds[name]) if path.suffix == ".pb" else files.read_npy(path)}
        if twice := [name for name in values if name in feed]:
            raise InvalidArgument(f"the input {twice[0]!r} is given twice")
        feed |= values
    return feed
