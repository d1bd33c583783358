"""Launches that the sizes of a run choose between."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from onnxjit.backends.cuda.target import Code
from onnxjit.backends.gpu.interface import Launch
from onnxjit.ir import Dim, dims

Launches = Callable[[], Sequence[Launch]]


def either(condition: Dim, then: Launches, otherwise: Launches) -> list[Launch]:
    """A side that no size can choose is not written."""
    sides = ((holds, side) for holds, side in ((condition, then), (1 - condition, otherwise)) if holds != 0)
    return [replace(launch, condition=launch.condition * holds) for holds, side in sides for launch in side()]


def with_aligned_twin(launch: Launch, lengths: Sequence[Dim]) -> list[Launch]:
    """Triton loads whole vectors only from rows of `lengths` that it knows to be multiples of their size."""
    odd = [length for length in lengths if any(factor % 8 for factor in dims.terms_of(length).values())]
    # In a product of sizes, one that is a multiple is enough. The newest belongs to the innermost axis.
    newest = (max(found, key=lambda symbol: symbol.serial) for length in odd if (found := dims.symbols(length)))
    symbols = [symbol for symbol in dict.fromkeys(newest) if symbol in launch.arguments]
    if not symbols:
        return [launch]
    code = launch.code
    assert isinstance(code, Code)
    pairs = zip(code.parameters, launch.arguments, strict=True)
    twin = code._replace(parameters=tuple(kind + ":16" * (argument in symbols) for kind, argument in pairs))
    is_unaligned = dims.less(0, sum(size % 16 for size in symbols))
    return either(is_unaligned, lambda: [launch], lambda: [replace(launch, code=twin)])
