"""Nested tuples, lists and dicts, taken apart into their leaves and a hashable structure."""

from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator
from typing import Any

Structure = tuple[type[Any], tuple[Any, ...], tuple["Structure", ...]] | None  # type, keys and children, or a leaf


def flatten(tree: Any) -> tuple[list[Any], Structure]:
    leaves: list[Any] = []
    return leaves, _take(tree, leaves)


def _take(node: Any, leaves: list[Any]) -> Structure:
    if isinstance(node, dict):
        kind = OrderedDict if isinstance(node, OrderedDict) else dict
        return kind, tuple(node), tuple([_take(child, leaves) for child in node.values()])
    if isinstance(node, list | tuple):
        return type(node), (), tuple([_take(child, leaves) for child in node])
    leaves.append(node)
    return None


def unflatten(structure: Structure, leaves: Iterable[Any]) -> Any:
    return _build(structure, iter(leaves))


def _build(structure: Structure, leaves: Iterator[Any]) -> Any:
    if structure is None:
        return next(leaves)
    kind, keys, children = structure
    items = [_build(child, leaves) for child in children]
    if kind in (dict, OrderedDict):
        return kind(zip(keys, items, strict=True))
    return kind(*items) if hasattr(kind, "_fields") else kind(items)


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    leaves, structure = flatten(tree)
    return unflatten(structure, map(function, leaves))
