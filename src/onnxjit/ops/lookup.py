"""Finding values in a constant table, by a perfect hash: the cost does not depend on the table's size."""

import numpy as np

from onnxjit import ir
from onnxjit.ir import Tensor, dtypes


def _bits(x: Tensor) -> Tensor:
    """A uint64 that is equal where `x` is, and for every NaN."""
    if x.dtype.kind != "f":
        return ir.bitcast(ir.cast(x, dtypes.I64), dtypes.U64)
    bits = ir.cast(ir.bitcast(x, dtypes.bits_type(x.dtype)), dtypes.U64)
    return ir.where(ir.equal(x, x), ir.where(ir.equal(x, 0), 0, bits), 2**64 - 1)


def _shift(slots: np.ndarray | int) -> np.ndarray:
    """What leaves enough of a product's top bits to number `slots`, and at least one."""
    return (64 - np.ceil(np.log2(np.maximum(slots, 2)))).astype(np.uint64)


def _hash_table(keys: np.ndarray) -> tuple[np.uint64, np.ndarray, np.ndarray]:
    """For distinct keys: the multiplier that picks a bucket, each bucket's (start, multiplier, shift), each key's slot.

    A bucket of n keys has n * n slots, so a random multiplier usually parts them (Fredman, Komlós and Szemerédi).
    """
    rng, shift = np.random.default_rng(0), _shift(len(keys))

    def odd(count: int) -> np.ndarray:
        return rng.integers(2**64, size=count, dtype=np.uint64) | 1

    while True:
        (multiplier,) = odd(1)
        bucket = (keys * multiplier >> shift).astype(np.int64)
        squares = np.bincount(bucket, minlength=1 << 64 - int(shift)) ** 2
        if squares.sum() <= 4 * len(keys):
            break
    shifts = _shift(squares)
    sizes = (1 << 64 - shifts) * (squares > 0)
    starts, multipliers = (np.cumsum(sizes) - sizes) * (squares > 0), odd(len(sizes))
    slots, pending = np.zeros(len(keys), np.int64), np.arange(len(keys))
    while pending.size:
        own = bucket[pending]
        slots[pending] = found = (starts[own] + (keys[pending] * multipliers[own] >> shifts[own])).astype(np.int64)
        crowded = np.unique(own[np.bincount(found)[found] > 1])
        multipliers[crowded] = odd(len(crowded))
        pending = pending[np.isin(own, crowded)]
    return multiplier, np.stack([starts, multipliers, shifts], 1), slots


def look_up(x: Tensor, keys: Tensor, values: Tensor, default: Tensor, last: bool = False) -> Tensor:
    """For each element, the value of the first or `last` key that equals it. NaN equals NaN. The keys are constant."""
    distinct, positions = np.unique(ir.static_value(_bits(keys))[:: -1 if last else 1], return_index=True)
    if not distinct.size:
        return ir.broadcast_to(default, x.shape)
    multiplier, buckets, slots = _hash_table(distinct)
    # A spare slot repeats the first key, which never hashes to it.
    owners = np.zeros(int((buckets[:, 0] + (1 << 64 - buckets[:, 2])).max()), np.int64)
    owners[slots] = np.arange(len(distinct))
    wanted = _bits(x)
    bucket = wanted * multiplier >> _shift(len(distinct))
    start, factor, shift = (ir.gather(ir.constant(buckets), [bucket, ir.constant(word)]) for word in range(3))
    slot = start + (wanted * factor >> shift)
    stored = ir.static_value(values)[:: -1 if last else 1][positions[owners]]
    found_key, found = (ir.gather(ir.constant(table), [slot]) for table in (distinct[owners], stored))
    return ir.where(ir.equal(found_key, wanted), found, default)


def positions(x: Tensor, distinct: np.ndarray) -> Tensor:
    """Where each element is among some distinct integers, or their count if it is not."""
    return look_up(x, ir.constant(distinct), ir.constant(np.arange(distinct.size)), ir.constant(distinct.size))
