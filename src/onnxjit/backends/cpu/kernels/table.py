"""Which function writes each kind of kernel."""

from collections.abc import Callable

from onnxjit.backends.cpu.kernels import (
    attention,
    contract,
    forest,
    loops,
    ordering,
    recurrent,
    reductions,
    window,
    winograd,
)

KERNELS: dict[str, Callable[..., None]] = {
    "loop": loops.loop,
    "scatter": loops.scatter,
    "reduce": reductions.reduce,
    "normalize": reductions.normalize,
    "softmax": reductions.softmax,
    "scan": ordering.scan,
    "argsort": ordering.argsort,
    "contract": contract.contract,
    "window": window.window,
    "winograd": winograd.winograd,
    "attention": attention.attention,
    "recurrent": recurrent.recurrent,
    "forest": forest.forest,
}
