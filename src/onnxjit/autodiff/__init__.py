"""Reverse-mode gradients: one rule for each primitive, written in primitives, and the sweep that applies them."""

from onnxjit.autodiff import control, elementwise, indexing, movement, products, recurrent, reductions, windows
from onnxjit.autodiff.sweep import variable, vjp
