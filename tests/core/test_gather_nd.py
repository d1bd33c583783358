"""GatherND, and its errors."""

import numpy as np
import pytest
from core import oracles
from core.harness import STYLES, TYPES, bit_patterns, case
from models import run_model

from onnxjit.errors import InvalidArgument

pytestmark = pytest.mark.usefixtures("instruction_set")

SHAPE = (2, 3, 5, 4, 7)


def gather(data, indices, batch_dims, fed, dynamic):
    """`fed` is about the indices. The size of their last axis decides a rank, so it is always declared."""
    shapes = dynamic and {"data": [None] * data.ndim, "at": [*[None] * (indices.ndim - 1), *indices.shape[-1:]]}
    body = f"y = GatherND<batch_dims={batch_dims}>(data, at)"
    return run_model(*case(body, {"data": data}, {"at": indices}, fed, shapes))[0]


def some_indices(batch_dims, depth, picks, signs="mixed"):
    extents = np.array(SHAPE[batch_dims : batch_dims + depth])
    low, high = {"positive": (0, extents), "negative": (-extents, 0), "mixed": (-extents, extents)}[signs]
    return np.random.default_rng(depth).integers(low, high, (*SHAPE[:batch_dims], *picks, depth))


@pytest.mark.grid(
    16,
    200,
    batch_dims=[0, 1, 2],
    depth=[1, 2, 3],
    picks=[(), (6,), (2, 9), (0,)],
    signs=["positive", "negative", "mixed"],
    **STYLES,
)
def test_values(batch_dims, depth, picks, signs, fed, dynamic):
    data = np.arange(np.prod(SHAPE), dtype=np.float32).reshape(SHAPE)
    indices = some_indices(batch_dims, depth, picks, signs)
    y = gather(data, indices, batch_dims, fed, dynamic)
    np.testing.assert_array_equal(y, oracles.gather_nd(data, indices, batch_dims), strict=True)


@pytest.mark.grid(len(TYPES), 150, dtype=TYPES, batch_dims=[0, 1, 2], **STYLES)
def test_every_type_keeps_its_bits(dtype, batch_dims, fed, dynamic):
    data = np.random.default_rng(0).choice(bit_patterns(dtype, 1000), SHAPE)
    indices = some_indices(batch_dims, 2, (6,))
    y, expected = gather(data, indices, batch_dims, fed, dynamic), oracles.gather_nd(data, indices, batch_dims)
    assert (y.dtype, y.shape, y.tobytes()) == (dtype, expected.shape, expected.tobytes())


@pytest.mark.grid(2, 4, batch_dims=[0, 1], dynamic=[False, True])
def test_constant_table_with_fed_indices(batch_dims, dynamic):
    data, indices = np.arange(np.prod(SHAPE), dtype=np.float32).reshape(SHAPE), some_indices(batch_dims, 2, (6,))
    shapes = dynamic and {"at": [*indices.shape[:-2], "picks", 2]}
    (y,) = run_model(
        *case(f"y = GatherND<batch_dims={batch_dims}>(data, at)", {"at": indices}, {"data": data}, False, shapes)
    )
    np.testing.assert_array_equal(y, oracles.gather_nd(data, indices, batch_dims), strict=True)


@pytest.mark.grid(5, 30, bad=["size", "below", 2**32, -(2**63), 2**63 - 1], batch_dims=[0, 1, 2], **STYLES)
def test_index_out_of_range(bad, batch_dims, fed, dynamic):
    indices, size = some_indices(batch_dims, 2, (6,)), SHAPE[batch_dims + 1]
    indices.flat[-1] = bad = {"size": size, "below": -size - 1}.get(bad, bad)
    with pytest.raises(InvalidArgument, match=f"GatherND node 'y': index {bad} is out of range .* size {size}"):
        gather(np.zeros(SHAPE, np.float32), indices, batch_dims, fed, dynamic)


@pytest.mark.grid(3, 12, leading=[(3,), (1,), (2, 4)], **STYLES)
def test_mismatched_batch_dimensions(leading, fed, dynamic):
    with pytest.raises(InvalidArgument, match=r"GatherND node 'y': .*batch"):
        gather(np.zeros(SHAPE, np.float32), np.zeros((*leading, 6, 1), np.int64), len(leading), fed, dynamic)


@pytest.mark.grid(3, 12, batch_dims=[0, 1, 2], **STYLES)
def test_deeper_than_the_rank(batch_dims, fed, dynamic):
    indices = np.zeros((*SHAPE[:batch_dims], len(SHAPE) - batch_dims + 1), np.int64)
    with pytest.raises(InvalidArgument, match=r"GatherND node 'y': .*rank"):
        gather(np.zeros(SHAPE, np.float32), indices, batch_dims, fed, dynamic)


@pytest.mark.grid(2, 4, **STYLES)
def test_scalar_indices(fed, dynamic):
    with pytest.raises(InvalidArgument, match=r"GatherND node 'y': .*indices.*(scalar|rank)"):
        gather(np.zeros(SHAPE, np.float32), np.array(0), 0, fed, dynamic)
