"""Tree ensembles as arrays, whichever operator they came from, and the rewrites that work on them.

There may be millions of nodes, so loops here run over levels and never over nodes.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from onnxjit.errors import InvalidArgument

LEQ, LT, GTE, GT, EQ, NEQ, MEMBER = range(7)  # as TreeEnsemble numbers its modes


@dataclass
class Ensemble:
    """Nodes are numbered branches first, then leaves. Several branches may share a child."""

    roots: np.ndarray
    # For each branch:
    modes: np.ndarray
    features: np.ndarray
    splits: np.ndarray
    missing: np.ndarray  # whether NaN takes the true side
    children: np.ndarray  # [2, branches]: the true and the false one
    # For each member of a set:
    owners: np.ndarray
    members: np.ndarray
    # For each weight:
    leaves: np.ndarray  # counted from the first leaf
    targets: np.ndarray
    weights: np.ndarray
    leaf_count: int

    @property
    def branch_count(self) -> int:
        return len(self.modes)

    def heights(self) -> np.ndarray:
        """For each node, the most steps to a leaf."""
        count = self.branch_count
        parents = np.bincount(self.children.ravel(), minlength=count)[:count]
        levels, level, stamps = [], np.flatnonzero(parents == 0), np.zeros(count, np.int64)
        while level.size:
            levels.append(level)
            below = self.children[:, level].T.ravel()
            below = below[below < count]
            np.subtract.at(parents, below, 1)
            below = below[parents[below] == 0]
            stamps[below] = order = np.arange(len(below))
            level = below[stamps[below] == order]  # each once
        if parents.any():
            raise InvalidArgument("its nodes form a cycle, so they are not trees")
        heights = np.zeros(count + self.leaf_count, np.int32)
        for level in reversed(levels):
            heights[level] = heights[self.children[:, level]].max(0) + 1
        return heights

    def keeping(self, kept: np.ndarray) -> Ensemble:
        """Only the branches where `kept` holds. They must not lead to the others."""
        numbers = np.cumsum(np.append(kept, np.ones(self.leaf_count, bool))) - 1
        columns = {name: getattr(self, name)[kept] for name in ("modes", "features", "splits", "missing")}
        owned = kept[self.owners]
        links = {"roots": numbers[self.roots], "children": numbers[self.children[:, kept]]}
        return replace(self, **columns, **links, owners=numbers[self.owners[owned]], members=self.members[owned])


def _first_equal(*columns: np.ndarray) -> np.ndarray:
    """For each row, the first with the same bits."""
    words = np.column_stack([np.asarray(column, np.float64) for column in columns])
    _, firsts, kinds = np.unique(words.view(f"V{words[0].nbytes}").ravel(), return_index=True, return_inverse=True)
    return firsts[kinds]


def _shared(trees: Ensemble) -> Ensemble:
    """Equal subtrees become one. Of leaves, only those with one weight are compared."""
    count, heights = trees.branch_count, trees.heights()
    same, children = np.arange(len(heights)), trees.children.copy()
    if (single := np.flatnonzero(np.bincount(trees.leaves)[trees.leaves] == 1)).size:
        leaves = count + trees.leaves[single]
        same[leaves] = leaves[_first_equal(trees.targets[single], trees.weights[single])]
    order = np.argsort(heights[:count], kind="stable")
    for level in np.split(order, np.flatnonzero(np.diff(heights[order])) + 1):
        children[:, level] = same[children[:, level]]
        modes = trees.modes[level]
        splits = np.where(modes == MEMBER, level, trees.splits[level].astype(np.float64))
        tests = modes, trees.features[level], splits, trees.missing[level]
        same[level] = level[_first_equal(*tests, *children[:, level])]
    return replace(trees, roots=same[trees.roots], children=children).keeping(same[:count] == np.arange(count))


def with_sets(trees: Ensemble) -> Ensemble:
    """Tests for equality become tests of membership, in which NaN is a member like any other.

    Converters spell a set as a chain of such tests, each with a copy of one subtree. A chain becomes one node.
    """
    if (trees.modes < EQ).all():
        return trees
    trees = _shared(trees)
    count, modes, is_set = trees.branch_count, trees.modes, trees.modes >= EQ
    true, false = np.where(modes == NEQ, trees.children[::-1], trees.children)
    equal = np.flatnonzero(((modes == EQ) | (modes == NEQ)) & ~np.isnan(trees.splits))
    missing = np.flatnonzero(is_set & (modes != NEQ) & trees.missing)
    owners = np.concatenate([trees.owners, equal, missing])
    members = np.concatenate([trees.members, trees.splits[equal], np.full(len(missing), np.nan)])

    parents = np.bincount(np.concatenate([true, false, trees.roots]), minlength=count)
    upper = np.flatnonzero(is_set & (false < count))
    lower = false[upper]
    joins = is_set[lower] & (parents[lower] == 1) & (true[lower] == true[upper])
    joins &= trees.features[lower] == trees.features[upper]
    heads = np.arange(count)
    heads[lower[joins]] = upper[joins]
    while (heads[heads] != heads).any():
        heads = heads[heads]
    tails = np.setdiff1d(np.flatnonzero(is_set), upper[joins])
    false[heads[tails]] = false[tails]
    modes, children = np.where(is_set, MEMBER, modes), np.stack([true, false])
    joined = replace(trees, modes=modes, children=children, owners=heads[owners], members=members)
    return joined.keeping(heads == np.arange(count))
