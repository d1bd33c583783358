"""From an ensemble to the `forest` primitive, in which every test is `key & mask > threshold` on unsigned integers.

A number's key keeps its order. NaN's is the lowest or the highest, so a feature has a column for each way that its
missing values go. A category is one bit in a column that stands for 32 of them.
"""

from dataclasses import replace

import numpy as np

from onnxjit import ir
from onnxjit.errors import InvalidArgument
from onnxjit.ir import DType, Tensor, dims, dtypes
from onnxjit.ir.forest import THRESHOLD, Trees, forest
from onnxjit.ops.lookup import look_up
from onnxjit.ops.ml.ensemble import GT, GTE, LT, MEMBER, Ensemble, with_sets

SET_BITS = 32


def _ordered(x: Tensor) -> Tensor:
    """Unsigned integers in the order of these floats. Only NaN can become the lowest or the highest."""
    bits, top = ir.bitcast(x, dtypes.bits_type(x.dtype)), 8 * x.dtype.itemsize - 1
    return bits ^ ((0 - (bits >> top)) | 1 << top)


def _thresholds(modes: np.ndarray, splits: np.ndarray, dtype: DType) -> np.ndarray:
    """The highest key on each split's low side. It is exact even if the split has more digits than `dtype`."""
    is_open = (modes == LT) | (modes == GTE)
    with np.errstate(over="ignore"):
        nearest = splits.astype(dtype)
    is_high = np.where(is_open, nearest >= splits, nearest > splits)
    nearest = np.where(nearest == 0, np.where(is_high, dtype.type(-0.0), dtype.type(0)), nearest)
    keys = ir.static_value(_ordered(ir.constant(nearest))) - is_high
    never = np.flatnonzero(np.isnan(splits))  # so every number takes the false side
    keys[never] = np.isin(modes[never], (GTE, GT)).astype(keys.dtype) * (np.iinfo(keys.dtype).max - 1)
    return keys


def _columns(codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct codes, and each one's place among them."""
    distinct = np.sort(np.unique_values(codes))
    return distinct, np.searchsorted(distinct, codes)


def _split_sets(trees: Ensemble, dtype: DType) -> tuple[Ensemble, np.ndarray, np.ndarray, np.ndarray]:
    """A set becomes a chain with a node for each word that it has bits in. Also each node's word and bits."""
    with np.errstate(over="ignore"):
        possible = (trees.members.astype(dtype) == trees.members) | np.isnan(trees.members)
    categories, numbers = np.unique(trees.members[possible].astype(dtype), return_inverse=True)
    count, span = trees.branch_count, len(categories) // SET_BITS + 1
    pieces, places = _columns(trees.owners[possible] * span + numbers // SET_BITS)
    piece_bits = np.zeros(len(pieces), np.uint32)
    np.bitwise_or.at(piece_bits, places, (1 << numbers % SET_BITS).astype(np.uint32))

    owners = pieces // span
    copies = np.maximum(np.bincount(owners, minlength=count), 1)
    source, ends = np.repeat(np.arange(count), copies), np.cumsum(copies)
    renumbered = np.append(ends - copies, len(source) + np.arange(trees.leaf_count))
    children = renumbered[trees.children[:, source]]
    continued = np.flatnonzero(source[1:] == source[:-1])
    children[1, continued] = continued + 1
    words, bits = np.zeros(len(source), np.int64), np.zeros(len(source), np.uint32)
    at = renumbered[owners] + np.arange(len(pieces)) - np.searchsorted(owners, owners)
    words[at], bits[at] = pieces % span, piece_bits
    columns = {name: getattr(trees, name)[source] for name in ("modes", "features", "splits", "missing")}
    return replace(trees, **columns, roots=renumbered[trees.roots], children=children), categories, words, bits


def _number_keys(x: Tensor, codes: np.ndarray) -> Tensor:
    """A code is twice a feature, plus one if NaN is high."""
    picked, word = ir.take(x, ir.constant(codes // 2), 1), dtypes.bits_type(x.dtype)
    return ir.where(ir.equal(picked, picked), _ordered(picked), ir.constant(-(codes % 2), word))


def _category_keys(x: Tensor, categories: np.ndarray, features: np.ndarray, words: np.ndarray) -> Tensor:
    used, places = _columns(features)
    table = ir.constant(categories), ir.constant(np.arange(len(categories)), dtypes.U32)
    numbers = look_up(ir.take(x, ir.constant(used), 1), *table, ir.constant(2**32 - 1, dtypes.U32))
    bit = ir.take(numbers, ir.constant(places), 1) - ir.constant(words * SET_BITS, dtypes.U32)
    return ir.cast(ir.where(bit < SET_BITS, ir.constant(1, dtypes.U32) << bit, 0), dtypes.bits_type(x.dtype))


def _tests(x: Tensor, trees: Ensemble) -> tuple[Ensemble, Tensor, np.ndarray, list[np.ndarray]]:
    """The trees with each branch's low child first, the keys, and each branch's column, threshold and any mask."""
    if has_sets := (trees.modes == MEMBER).any():
        trees, categories, words, bits = _split_sets(trees, x.dtype)
    is_set, true_is_high = trees.modes == MEMBER, trees.modes >= GTE
    columns = np.zeros(trees.branch_count, np.int64)
    codes, columns[~is_set] = _columns((2 * trees.features + (trees.missing == true_is_high))[~is_set])
    keys, tests = _number_keys(x, codes), [_thresholds(trees.modes, trees.splits, x.dtype) * ~is_set]
    if has_sets:
        span = words.max() + 1
        set_codes, places = _columns((trees.features * span + words)[is_set])
        columns[is_set] = len(codes) + places
        keys = ir.concat([keys, _category_keys(x, categories, *divmod(set_codes, span))], 1)
        tests.append(np.where(is_set, bits, ~keys.dtype.type(0)))
    return replace(trees, children=np.where(true_is_high, trees.children[::-1], trees.children)), keys, columns, tests


def _nodes(trees: Ensemble, columns: np.ndarray, tests: list[np.ndarray], bits: int) -> tuple[np.ndarray, np.ndarray]:
    """The table of nodes, and the roots' places in it.

    Each branch owns two neighbouring places, which hold copies of its children. A root's copy comes just before them.
    """
    count = trees.branch_count
    is_root = np.zeros(count + trees.leaf_count, bool)
    is_root[trees.roots] = True
    sizes = is_root.astype(np.int64)
    sizes[:count] += 2
    starts = np.cumsum(sizes) - sizes
    pairs = starts[:count] + is_root[:count]
    held = np.empty(sizes.sum(), np.int64)
    held[starts[trees.roots]], (held[pairs], held[pairs + 1]) = trees.roots, trees.children
    places = np.flatnonzero(held < count)
    branches = held[places]
    links = (pairs[branches] - places << bits) + columns[branches] + 1
    nodes = np.zeros((len(held), len(tests) + 1), tests[0].dtype if (np.abs(links) < 2**31).all() else np.uint64)
    nodes[:, THRESHOLD] = held - count
    for word, values in enumerate([tests[0][branches], links, *(masks[branches] for masks in tests[1:])]):
        nodes[places, word] = values
    return nodes, starts[trees.roots]


def _leaf_tables(trees: Ensemble, combiner: str, target_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Each leaf's weights over a run of targets, as short a run as serves them all, and where each run starts."""
    identity = dtypes.identity(combiner, trees.weights.dtype)
    counts = trees.weights != identity
    leaves, targets = trees.leaves[counts], trees.targets[counts]
    firsts = np.full(trees.leaf_count, target_count)
    np.minimum.at(firsts, leaves, targets)
    width = (targets - firsts[leaves]).max(initial=0) + 1
    firsts = np.minimum(firsts, target_count - width)
    values = np.full(trees.leaf_count * width, identity, trees.weights.dtype)
    combine = {"add": np.add, "max": np.maximum, "min": np.minimum}[combiner]
    combine.at(values, leaves * width + targets - firsts[leaves], trees.weights[counts])
    return values.reshape(-1, width), firsts.astype(np.min_scalar_type(target_count))


def scores(x: Tensor, trees: Ensemble, combiner: str, target_count: int) -> Tensor:
    """The add, max or min of the weights that each row of floats reaches, in float64. With none it is 0."""
    ir.require(target_count > 0, "it needs at least one target, got {}", target_count)
    if (bad := trees.targets[(trees.targets < 0) | (trees.targets >= target_count)]).size:
        raise InvalidArgument(f"a leaf has a weight for target {bad[0]}, but there are {target_count} targets")
    if (bad := trees.features[(trees.features < 0) | (trees.features >= 2**31)]).size:
        raise InvalidArgument(f"a node tests feature {bad[0]}, which cannot exist")
    highest = int(trees.features.max(initial=-1))
    ir.require(dims.less(highest, x.shape[1]), "a node tests feature {}, but the input has {}", highest, x.shape[1])
    if not trees.roots.size:
        return ir.full((x.shape[0], target_count), 0, dtypes.F64)
    trees, keys, columns, tests = _tests(x, with_sets(trees))
    depth, bits = int(trees.heights()[trees.roots].max()), dims.estimate(keys.shape[1]).bit_length()
    nodes, roots = _nodes(trees, columns, tests, bits)
    packed = Trees(nodes, roots, *_leaf_tables(trees, combiner, target_count), bits, depth)
    totals = forest(combiner, ir.cast(keys, nodes.dtype), packed, target_count)
    return totals if combiner == "add" else ir.where(ir.equal(totals, dtypes.identity(combiner, dtypes.F64)), 0, totals)
