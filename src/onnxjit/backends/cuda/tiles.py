"""The sizes of tiles, and every other number that tuning may change."""

from typing import NamedTuple

from onnxjit.backends.cuda.target import Target
from onnxjit.ir import Dim, DType, dims
from onnxjit.ir.dtypes import F32

STREAM_BYTES = 8192  # of its narrowest tensor, for one program of a kernel that memory limits
WHOLE_ROW = 8192  # elements: a row up to this length stays in registers between passes
WAVES = 4  # programs for each processor, at which such a kernel stops being split further
SPLIT_STEPS = 24  # along a product's depth; with fewer, splitting saves less than its second launch costs
PART_STEPS = 6  # the fewest in each part
LEAST_SIDE = 16  # of the operands of `tl.dot`
WARP_GROUP_ROWS = 64  # the fewest for which Hopper uses `wgmma`
ROW_GROUP = 8  # row tiles that run side by side, so that they share columns in L2


class Tile(NamedTuple):
    rows: int
    columns: int
    depth: int
    warps: int
    stages: int


# Largest first. A product takes the first that gives nearly every processor a program, or else the last.
TENSOR_CORES = (
    Tile(128, 256, 64, 8, 3),
    Tile(128, 128, 64, 8, 3),
    Tile(128, 64, 64, 4, 4),
    Tile(64, 64, 64, 4, 4),
    Tile(64, 32, 64, 4, 5),
)
TF32 = tuple(tile._replace(depth=32) for tile in TENSOR_CORES[1:])
FLOAT32 = (Tile(128, 64, 16, 8, 3), Tile(64, 64, 16, 4, 3), Tile(32, 32, 32, 4, 3))
FLOAT64 = (Tile(64, 64, 16, 8, 2), Tile(32, 32, 16, 4, 2))
INTEGERS = (Tile(64, 64, 1, 4, 1), Tile(16, 32, 1, 4, 1))


def power_of_two(extent: Dim, most: int, least: int = 1) -> int:
    """The smallest that covers `extent`, within the limits."""
    return max(1 << (max(int(min(dims.bounds(extent)[1], most)), 1) - 1).bit_length(), least)


def fitting(extent: Dim, most: int, least: int = 1) -> int:
    """A large power of two whose multiples overshoot `extent` by little."""
    size = power_of_two(extent, most, least)
    while isinstance(extent, int) and size > max(least, 32) and 3 * (-extent % size) > extent:
        size //= 2
    return size


def warps(elements: int) -> int:
    """For a tile that is streamed or reduced."""
    return min(max(elements // 512, min(elements // 64, 4), 1), 16)


def uses_tensor_cores(target: Target, operand: DType) -> bool:
    return target.has_tensor_cores and operand.kind not in "iu" and operand.itemsize == 2


def product_tiles(target: Target, operand: DType, rows: Dim, columns: Dim, depth: Dim) -> list[Tile]:
    """The table for this type, cut down to the product's size."""
    if operand.kind in "iu":
        table: tuple[Tile, ...] = INTEGERS
    elif uses_tensor_cores(target, operand):
        # Over a short depth the epilogue counts, and only smaller tiles overlap it with their neighbours' products.
        table = TENSOR_CORES if dims.estimate(depth, 1024) >= 1024 else TENSOR_CORES[1:]
    elif operand == F32 and target.use_tf32 and target.has_tensor_cores:
        table = TF32
    else:
        table = FLOAT64 if operand.itemsize == 8 else FLOAT32
    tiles = []
    for tile in table:
        if 2 * (tile.rows + tile.columns) * tile.depth * operand.itemsize <= target.shared_bytes // 2:
            height, width = fitting(rows, tile.rows, LEAST_SIDE), fitting(columns, tile.columns, LEAST_SIDE)
            height = max(height, power_of_two(rows, min(tile.rows, WARP_GROUP_ROWS)))
            step = power_of_two(depth, tile.depth, min(tile.depth, LEAST_SIDE))
            share = tile.warps if height * width == tile.rows * tile.columns else 4
            tiles.append(Tile(height, width, step, share, tile.stages))
    return tiles


def attention_tile(
    target: Target, operand: DType, queries: Dim, keys: Dim, depth: Dim, features: Dim
) -> tuple[Tile, int]:
    """A tile of scores, and how many features of the values one program mixes."""
    is_fast = uses_tensor_cores(target, operand)
    side, most = (64, 256 if target.shared_bytes > 160 << 10 else 128) if is_fast else (32, 256 // operand.itemsize)
    most = min(most, 64) if not is_fast else most
    rows, columns = (power_of_two(extent, side, LEAST_SIDE) for extent in (queries, keys))
    step, mixed = power_of_two(depth, min(most, 128), LEAST_SIDE), power_of_two(features, most, LEAST_SIDE)
    return Tile(rows, columns, step, 8 if mixed > 128 else 4, 3 if is_fast else 1), mixed
