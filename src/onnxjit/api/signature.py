"""Completing what a model declares about its inputs and outputs."""

from collections.abc import Mapping, Sequence
from typing import Any


def fix_sizes(signature: Mapping[str, Any], by_name: Mapping[str, int], by_denotation: Mapping[str, int]) -> None:
    """Apply the overrides of free dimensions."""
    for declared in signature["inputs"]:
        for axis, denotation in enumerate(signature["denotations"].get(declared["name"], ())):
            size = declared["shape"][axis]
            fixed = by_denotation.get(denotation.lower(), by_name.get(size))
            if fixed is not None and not isinstance(size, int):
                declared["shape"][axis] = declared["sizes"][axis] = fixed


def add_inferred(outputs: Sequence[dict[str, Any]], inferred: Sequence[Mapping[str, Any]]) -> None:
    """Types, ranks and fixed sizes come from the compiler, as files often get them wrong. Names come from the file."""
    for declared, found in zip(outputs, inferred, strict=True):
        shape = found["shape"]
        if declared["shape"] is not None and len(declared["shape"]) == len(shape):
            pairs = zip(declared["shape"], shape, strict=True)
            shape = [size if isinstance(size, int) or given is None else given for given, size in pairs]
        declared["shape"] = shape
        if declared["type"] != "tensor(string)":  # the compiler sees only their ids
            declared["type"] = found["type"]


def shown(signature: Mapping[str, Any], kind: str) -> list[tuple[str, str, list[Any]]]:
    """The name, type and shape of the "inputs", "outputs" or "overridable", as users know them."""
    parts = {part["name"]: part for part in signature[kind]}
    found = []
    for declared in signature.get("declared", signature)[kind]:
        first, spelled = parts[declared["name"]], declared["type"]
        shape = first["shape"] if spelled.startswith(("tensor", "optional(tensor")) else None
        found.append((declared["name"], first["type"] if spelled.startswith("tensor") else spelled, list(shape or ())))
    return found
