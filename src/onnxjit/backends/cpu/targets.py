"""Instruction sets, as the few numbers that the kernels need."""

import ctypes
import functools
import os
import sys
from collections.abc import Mapping
from typing import Any, NamedTuple

import llvmlite.binding as llvm
import numpy as np

from onnxjit.errors import Fail, InvalidArgument


class Target(NamedTuple):
    name: str
    architecture: str
    processor: str  # LLVM's name for the oldest one that has `features`
    features: tuple[str, ...]
    vector_bytes: int
    registers: int
    l2_bytes: int
    converts_half: bool
    fuses_multiply_add: bool
    extra_features: str  # for LLVM; processors that lack the write prefetch ignore it
    multiplies_by_lane: bool = False  # whether a factor can be one lane of a register
    masks_lanes: bool = False  # whether a masked load or store is as quick as a whole one
    dot_product: str = ""  # the instructions that multiply four bytes into a lane: "vnni" or "sdot"

    @property
    def dot_operand(self) -> np.dtype[Any]:
        """The bytes that the dot product multiplies signed ones by."""
        return np.dtype(np.uint8 if self.architecture == "x86_64" else np.int8)

    @property
    def byte_weights(self) -> tuple[int, int] | None:
        """The range of the weights that can be multiplied as bytes. Older x86 adds pairs of products in int16."""
        if self.dot_product:
            return -128, 127
        return (-64, 64) if {16: "sse4.2", 32: "avx2", 64: "avx512bw"}[self.vector_bytes] in self.features else None

    def with_dot_product(self, name: str, kind: str, feature: str) -> "Target":
        extra = ",".join(filter(None, [self.extra_features, f"+{feature}"]))
        return self._replace(name=name, features=(*self.features, feature), extra_features=extra, dot_product=kind)

    def width(self, dtype: np.dtype[Any]) -> int:
        """How many elements of `dtype` a register holds."""
        return self.vector_bytes // dtype.itemsize


_V2 = ("sse4.2", "popcnt")
_V3 = (*_V2, "avx2", "fma", "f16c", "bmi", "bmi2", "lzcnt", "movbe")
_V4 = (*_V3, "avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl")

_AVX512 = Target("avx512", "x86_64", "x86-64-v4", _V4, 64, 32, 1 << 20, True, True, "+prfchw", masks_lanes=True)
_AVX2 = Target("avx2", "x86_64", "x86-64-v3", _V3, 32, 16, 512 << 10, True, True, "+prfchw")
_NEON = Target("neon", "aarch64", "generic", (), 16, 32, 512 << 10, True, True, "", multiplies_by_lane=True)
_AT_HWCAP, _HWCAP_ASIMDDP = 16, 1 << 20

# Widest first.
TARGETS = {
    target.name: target
    for target in (
        _AVX512.with_dot_product("avx512-vnni", "vnni", "avx512vnni"),
        _AVX512,
        _AVX2.with_dot_product("avx2-vnni", "vnni", "avxvnni"),
        _AVX2,
        Target("sse4.2", "x86_64", "x86-64-v2", _V2, 16, 16, 256 << 10, False, False, ""),
        _NEON.with_dot_product("neon-dotprod", "sdot", "dotprod"),
        _NEON,
    )
}


def _host_features(architecture: str) -> Mapping[str, bool]:
    if architecture == "x86_64":
        return llvm.get_host_cpu_features()  # it asks XGETBV too, for the registers that the system saves
    if sys.platform in ("linux", "android"):  # LLVM would read /proc/cpuinfo, which sandboxes and emulators lack
        return {"dotprod": bool(ctypes.CDLL(None).getauxval(_AT_HWCAP) & _HWCAP_ASIMDDP)}
    return {"dotprod": sys.platform == "darwin"}


@functools.cache
def supported() -> tuple[Target, ...]:
    """The targets that this machine can run."""
    architecture = llvm.get_process_triple().split("-")[0].replace("arm64", "aarch64")
    native = [target for target in TARGETS.values() if target.architecture == architecture]
    has = _host_features(architecture) if native else {}
    return tuple(target for target in native if all(has.get(feature) for feature in target.features))


def chosen() -> Target:
    """The target named by ONNXJIT_CPU, or else the widest that this machine can run."""
    name, runnable = os.environ.get("ONNXJIT_CPU"), supported()
    if not runnable:
        raise Fail("onnxjit needs an x86-64 processor with SSE4.2, or an AArch64 one")
    if name and TARGETS.get(name) not in runnable:
        choices = ", ".join(target.name for target in runnable)
        raise InvalidArgument(f"ONNXJIT_CPU is {name!r}, but this machine can only run {choices}")
    return TARGETS[name] if name else runnable[0]
