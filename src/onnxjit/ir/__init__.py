"""The intermediate representation. Operators are written in the names exported here."""

from onnxjit.ir import dims, dtypes, simplify
from onnxjit.ir.anchors import argsort, conv, matmul, mean, normalize, recurrent, reduce, scan, softmax, unfold, window
from onnxjit.ir.build import constant, placeholder, uniform
from onnxjit.ir.control import cond, entropy, loop
from onnxjit.ir.dims import Dim, Shape, Symbol
from onnxjit.ir.dtypes import DType
from onnxjit.ir.elementwise import apply, bitcast, cast, clamp, equal, maximum, minimum, store_as, where, widen
from onnxjit.ir.graph import Graph, Tensor, Trace
from onnxjit.ir.host import host
from onnxjit.ir.movement import (
    along,
    axes_of,
    axis_of,
    broadcast,
    broadcast_shapes,
    broadcast_to,
    concat,
    conform,
    coordinates,
    full,
    gather,
    iota,
    move_axis,
    narrow,
    pad,
    reshape,
    scatter,
    subscript,
    take,
    template,
    transpose,
)
from onnxjit.ir.values import as_dims, assume, bind, known_value, require, static_dim, static_value
