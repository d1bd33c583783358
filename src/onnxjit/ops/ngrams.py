"""Counting n-grams. Each is a path in a tree of constant tables, so a level costs one lookup for each token."""

from collections.abc import Sequence

import numpy as np

from onnxjit import ir
from onnxjit.errors import InvalidArgument
from onnxjit.ir import Tensor, dims, dtypes
from onnxjit.ops import strings
from onnxjit.ops.arguments import check_option
from onnxjit.ops.lookup import positions
from onnxjit.ops.registry import operator
from onnxjit.ops.strings import Strings

Grams = dict[int, tuple[np.ndarray, np.ndarray]]  # for each length: the n-grams as rows, and their numbers in the pool


def _grams(pool: np.ndarray, starts: Sequence[int], count: int) -> Grams:
    found, first = {}, 0
    for length, (start, stop) in enumerate(zip(starts, [*starts[1:], pool.size], strict=True), 1):
        if not 0 <= start <= stop <= pool.size or (stop - start) % length:
            raise InvalidArgument(f"ngram_counts does not divide the pool into whole {length}-grams")
        rows = pool[start:stop].reshape(-1, length)
        found[length] = rows, np.arange(first, first := first + len(rows))
    ir.require(first <= count, "the pool has {} n-grams, but ngram_indexes only {}", first, count)
    return found


def _matches(tokens: Tensor, base: int, grams: Grams, skips: int) -> list[Tensor]:
    """For each length, the number [row, skip, position] of the n-gram that starts there, or -1.

    Tokens are below `base`, and the highest is in no n-gram.
    """
    count, found = tokens.shape[1], []
    row, skip, start = ir.coordinates([tokens.shape[0], dims.minimum(skips + 1, count), count])
    # A node is the first tokens of some n-gram. `nodes` holds the one that each n-gram has reached.
    node, node_count, nodes = tokens[:, None], base - 1, {length: rows[:, 0] for length, (rows, _) in grams.items()}
    for level in range(1, max(grams, default=0) + 1):
        if level > 1:
            keys = {n: nodes[n] * base + rows[:, level - 1] for n, (rows, _) in grams.items() if n >= level}
            distinct = np.unique(np.concatenate(list(keys.values())))
            nodes, node_count = {n: distinct.searchsorted(key) for n, key in keys.items()}, distinct.size
            at = start + (skip + 1) * (level - 1)
            token = ir.where(at < count, ir.gather(tokens, [row, ir.minimum(at, count - 1)]), base - 1)
            node = positions(node * base + token, distinct)
        if level in grams:
            numbers = np.full(node_count + 1, -1)
            numbers[nodes[level]] = grams[level][1]
            found.append(ir.gather(ir.constant(numbers), [node]))
    return found


@operator("TfIdfVectorizer", values=True)
def tf_idf_vectorizer(
    x: Tensor | Strings,
    *,
    max_gram_length: int,
    max_skip_count: int,
    min_gram_length: int,
    mode: str,
    ngram_counts: Sequence[int],
    ngram_indexes: Sequence[int],
    pool_int64s: Sequence[int] = (),
    pool_strings: Sequence[str] = (),
    weights: Sequence[float] = (),
) -> Tensor:
    """How often each n-gram of a pool occurs in each row, or whether it does, times its weight."""
    check_option("mode", mode, ("TF", "IDF", "TFIDF"))
    if not 0 < min_gram_length <= max_gram_length or max_skip_count < 0 or min(ngram_indexes, default=-1) < 0:
        raise InvalidArgument("it needs 0 < min_gram_length <= max_gram_length, and no negative count or index")
    ir.require(x.rank <= 2, "expected shape [C] or [N, C], got rank {}", x.rank)
    ir.require(len(weights) in (0, len(ngram_indexes)), "expected {} weights, got {}", len(ngram_indexes), len(weights))
    pool = strings.ids(pool_strings) if isinstance(x, Strings) else np.array(pool_int64s, dtypes.I64)
    ir.require(pool.size > 0, f"{'pool_strings' if isinstance(x, Strings) else 'pool_int64s'} is missing")
    vocabulary, pool = np.unique(pool, return_inverse=True)
    grams = _grams(pool, ngram_counts, len(ngram_indexes))
    wanted = {n: gram for n, gram in grams.items() if min_gram_length <= n <= max_gram_length and len(gram[0])}
    rows, width = dims.product(x.shape[:-1]), max(ngram_indexes) + 1
    tokens = positions(ir.reshape(strings.bare(x), [rows, dims.product(x.shape[-1:])]), vocabulary)
    found = _matches(tokens, vocabulary.size + 1, wanted, max_skip_count)
    totals = ir.full([rows, width], 0, dtypes.F32)
    if found:
        number = ir.concat([ir.reshape(part, [rows, part.shape[1] * part.shape[2]]) for part in found], 1)
        amounts = weights if weights and mode == "TFIDF" else [1] * len(ngram_indexes)
        # The number -1 takes the last entries, which add nothing.
        column, amount = ir.constant([*ngram_indexes, 0]), ir.constant([*amounts, 0], dtypes.F32)
        at = [ir.iota(rows)[:, None], ir.gather(column, [number])]
        totals = ir.scatter(totals, at, ir.gather(amount, [number]), "max" if mode == "IDF" else "add")
    if weights and mode == "IDF":
        scales = np.zeros(width, dtypes.F32)
        scales[list(ngram_indexes)] = weights
        totals = totals * ir.constant(scales)
    return ir.reshape(totals, [*x.shape[:-1], width])
