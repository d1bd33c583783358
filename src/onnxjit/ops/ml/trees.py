"""The tree operators: reading their attributes into an `Ensemble`, and finishing their scores."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from onnxjit import ir
from onnxjit.errors import InvalidArgument
from onnxjit.ir import Tensor, dtypes
from onnxjit.ops.arguments import meaning_of
from onnxjit.ops.ml import packing
from onnxjit.ops.ml.ensemble import MEMBER, Ensemble
from onnxjit.ops.ml.scores import (
    DOMAIN,
    TRANSFORMS,
    Ints,
    Labels,
    Texts,
    as_rows,
    both_classes,
    transformed,
    vector,
)
from onnxjit.ops.registry import operator
from onnxjit.ops.strings import Strings

Attributes = Mapping[str, Any]
_LEAF = -1
_MODES = {f"BRANCH_{name}": n for n, name in enumerate(("LEQ", "LT", "GTE", "GT", "EQ", "NEQ"))} | {"LEAF": _LEAF}
_COMBINERS = {"AVERAGE": "add", "SUM": "add", "MIN": "min", "MAX": "max"}  # as TreeEnsemble numbers them


def _integers(attributes: Attributes, count: int, *names: str) -> list[np.ndarray]:
    return [_sized(vector(attributes.get(name), dtypes.I64), count, name) for name in names]


def _sized(values: np.ndarray, count: int, name: str) -> np.ndarray:
    if len(values) != count:
        raise InvalidArgument(f"{name} must have {count} values, got {len(values)}")
    return values


def _floats(attributes: Attributes, name: str) -> np.ndarray:
    """An attribute that may be a list or a tensor, or have a twin that is a tensor. Doubles stay doubles."""
    values = next((attributes[key] for key in (f"{name}_as_tensor", name) if attributes.get(key) is not None), None)
    return vector(values, dtypes.F64 if getattr(values, "dtype", dtypes.F32) == dtypes.F64 else dtypes.F32)


def _missing(attributes: Attributes, count: int) -> np.ndarray:
    flags = vector(attributes.get("nodes_missing_value_tracks_true"), dtypes.I64) == 1
    return _sized(flags, count, "nodes_missing_value_tracks_true") if flags.size else np.zeros(count, bool)


class _Directory:
    """Finds nodes by the ids of their tree and their own."""

    def __init__(self, trees: np.ndarray, nodes: np.ndarray) -> None:
        keys = self._keys(trees, nodes)
        self.order = np.argsort(keys, kind="stable")
        self.keys = keys[self.order]
        if (twice := self.order[1:][self.keys[1:] == self.keys[:-1]]).size:
            raise InvalidArgument(f"tree {trees[twice[0]]} has two nodes with the id {nodes[twice[0]]}")
        starts = np.flatnonzero(np.diff(self.keys >> 32, prepend=-1))
        self.roots = np.sort(np.minimum.reduceat(self.order, starts))  # each tree's first node

    @staticmethod
    def _keys(trees: np.ndarray, nodes: np.ndarray) -> np.ndarray:
        if (bad := np.flatnonzero((trees | nodes) >> 31)).size:
            raise InvalidArgument(f"node {nodes[bad[0]]} of tree {trees[bad[0]]} cannot exist")
        return trees << 32 | nodes

    def find(self, trees: np.ndarray, nodes: np.ndarray) -> np.ndarray:
        keys = self._keys(trees, nodes)
        places = np.searchsorted(self.keys, keys)
        if (bad := np.flatnonzero(np.append(self.keys, -1)[places] != keys)).size:
            raise InvalidArgument(f"it refers to node {nodes[bad[0]]} of tree {trees[bad[0]]}, which does not exist")
        return self.order[places]


def _by_ids(attributes: Attributes, prefix: str) -> Ensemble:
    """The older operators' form: one list of nodes, leaves included, that refer to each other by ids."""
    names = attributes.get("nodes_modes") or []
    try:
        modes = np.fromiter(map(_MODES.__getitem__, names), np.int8, count := len(names))
    except KeyError as error:
        raise InvalidArgument(f"a node's mode must be one of {', '.join(_MODES)}, got {error}") from None
    columns = "nodes_treeids", "nodes_nodeids", "nodes_featureids", "nodes_truenodeids", "nodes_falsenodeids"
    trees, nodes, features, *children = _integers(attributes, count, *columns)
    directory, branches = _Directory(trees, nodes), np.flatnonzero(modes != _LEAF)
    numbers = np.cumsum(modes == _LEAF) + (len(branches) - 1)
    numbers[branches] = np.arange(len(branches))
    weights = _floats(attributes, f"{prefix}_weights")
    *owners, targets = _integers(attributes, len(weights), f"{prefix}_treeids", f"{prefix}_nodeids", f"{prefix}_ids")
    leaves = numbers[directory.find(*owners)] - len(branches)
    on_leaves = leaves >= 0  # old converters gave branches weights too
    return Ensemble(
        roots=numbers[directory.roots],
        modes=modes[branches],
        features=features[branches],
        splits=_sized(_floats(attributes, "nodes_values"), count, "nodes_values")[branches],
        missing=_missing(attributes, count)[branches],
        children=np.stack([numbers[directory.find(trees[branches], ids[branches])] for ids in children]),
        owners=np.zeros(0, np.int64),
        members=np.zeros(0),
        leaves=leaves[on_leaves],
        targets=targets[on_leaves],
        weights=weights[on_leaves],
        leaf_count=count - len(branches),
    )


def _by_positions(attributes: Attributes) -> Ensemble:
    """TreeEnsemble's form: a list of branches and one of leaves."""
    modes, weights = vector(attributes["nodes_modes"], dtypes.I64), _floats(attributes, "leaf_weights")
    count, leaf_count = len(modes), len(weights)
    if (bad := modes[(modes < 0) | (modes > MEMBER)]).size:
        raise InvalidArgument(f"a node's mode must be 0 to {MEMBER}, got {bad[0]}")

    def numbers(positions: np.ndarray, is_leaf: np.ndarray) -> np.ndarray:
        if (bad := np.flatnonzero((positions < 0) | (positions >= np.where(is_leaf, leaf_count, count)))).size:
            kind = "leaf" if is_leaf[bad[0]] else "node"
            raise InvalidArgument(f"it refers to {kind} {positions[bad[0]]}, which does not exist")
        return positions + (is_leaf != 0) * count

    sides = (_integers(attributes, count, f"nodes_{side}nodeids", f"nodes_{side}leafs") for side in ("true", "false"))
    roots, members = vector(attributes["tree_roots"], dtypes.I64), _floats(attributes, "membership_values")
    sets, ends = np.flatnonzero(modes == MEMBER), np.isnan(members)  # NaN ends each set
    set_numbers = np.cumsum(ends)[~ends]
    if (given := ends[:-1].sum() + bool(ends.size)) != len(sets) and (sets.size or set_numbers.size):
        raise InvalidArgument(f"membership_values must hold {len(sets)} sets, got {given}")
    return Ensemble(
        roots=numbers(roots, np.zeros(len(roots), bool)),
        modes=modes,
        features=_integers(attributes, count, "nodes_featureids")[0],
        splits=_sized(_floats(attributes, "nodes_splits"), count, "nodes_splits"),
        missing=_missing(attributes, count),
        children=np.stack([numbers(*side) for side in sides]),
        owners=sets[set_numbers],
        members=members[~ends],
        leaves=np.arange(leaf_count),
        targets=_integers(attributes, leaf_count, "leaf_targetids")[0],
        weights=weights,
        leaf_count=leaf_count,
    )


def _precision(x: Tensor) -> ir.DType:
    return dtypes.F64 if x.dtype == dtypes.F64 else dtypes.F32


def _aggregated(x: Tensor, trees: Ensemble, function: str, targets: int) -> Tensor:
    combiner = meaning_of("aggregate_function", function, _COMBINERS)
    totals = packing.scores(as_rows(x, _precision(x)), trees, combiner, targets)
    return totals / len(trees.roots) if function == "AVERAGE" else totals


def _bases(attributes: Attributes, count: int) -> Tensor:
    """Those that are not given are 0."""
    bases = _floats(attributes, "base_values")
    ir.require(len(bases) <= count, "it has {} base values for {} scores", len(bases), count)
    return ir.constant(np.pad(bases, (0, count - len(bases))), dtypes.F64)


@operator("TreeEnsemble", domain=DOMAIN, columns=True)
def tree_ensemble(
    x: Tensor, *, aggregate_function: int = 1, n_targets: int = 0, post_transform: int = 0, **attributes: Any
) -> Tensor:
    """For each target, the average, sum, min or max of the leaves that each row reaches."""
    function = meaning_of("aggregate_function", aggregate_function, dict(enumerate(_COMBINERS)))
    scores = ir.cast(_aggregated(x, _by_positions(attributes), function, n_targets), x.dtype)
    return transformed(scores, meaning_of("post_transform", post_transform, dict(enumerate(TRANSFORMS))))


@operator("TreeEnsembleRegressor", domain=DOMAIN, columns=True)
def tree_ensemble_regressor(
    x: Tensor, *, aggregate_function: str = "SUM", n_targets: int = 0, post_transform: str = "NONE", **attributes: Any
) -> Tensor:
    """For each target, its base value plus the AVERAGE, SUM, MIN or MAX of the leaves that each row reaches."""
    scores = _aggregated(x, _by_ids(attributes, "target"), aggregate_function, n_targets)
    return transformed(ir.cast(scores + _bases(attributes, n_targets), dtypes.F32), post_transform)


def _binary(x: Tensor, trees: Ensemble, attributes: Attributes, post_transform: str) -> tuple[Tensor, Tensor]:
    """Whether the second of two classes wins, and the scores. The specification is silent, so this is onnxruntime's."""
    bases, base_count = _bases(attributes, 2), len(_floats(attributes, "base_values"))
    has_first, has_second = (bool((trees.targets == number).any()) for number in range(2))
    is_probability = bool((trees.weights >= 0).all())
    boundary = 0.5 if is_probability and has_first != has_second else 0
    totals = _aggregated(x, trees, "SUM", 2 if trees.targets.any() else 1)
    if not has_second and base_count < 2:
        score = ir.cast(totals + bases[0], dtypes.F32)
        return score > boundary, both_classes(score, post_transform, is_probability)
    if has_second and base_count == 2:
        signs = ir.constant([-1.0, 1.0])
        totals, bases = totals[:, :1] * signs, bases[1] * signs
    scores = ir.where(ir.constant([has_first, has_second]), ir.cast(totals + bases, dtypes.F32), 0)
    return ir.narrow(scores, 1, int(has_second), 1) > boundary, transformed(scores, post_transform)


@operator("TreeEnsembleClassifier", domain=DOMAIN, columns=True)
def tree_ensemble_classifier(
    x: Tensor,
    *,
    classlabels_int64s: Ints = None,
    classlabels_strings: Texts = None,
    post_transform: str = "NONE",
    **attributes: Any,
) -> tuple[Tensor | Strings, Tensor]:
    """The class whose leaves' weights and base value add up to most, and each class's score."""
    labels, trees = Labels(classlabels_int64s, classlabels_strings), _by_ids(attributes, "class")
    if labels.count == 2:
        is_second, scores = _binary(x, trees, attributes, post_transform)
        return labels.either(is_second), scores
    scores = ir.cast(_aggregated(x, trees, "SUM", labels.count) + _bases(attributes, labels.count), dtypes.F32)
    return labels.best(scores), transformed(scores, post_transform)
