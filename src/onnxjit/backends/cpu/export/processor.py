"""Asking whether the processor has a target's instructions, and whether the operating system allows them."""

from onnxjit.backends.cpu.export import data
from onnxjit.backends.cpu.export.platforms import Platform
from onnxjit.backends.cpu.language import Function
from onnxjit.backends.cpu.values import Pointer, Value
from onnxjit.ir.dtypes import BOOL, I32, I64, U32

BASELINES = {"x86_64": "x86-64", "aarch64": "generic"}  # LLVM's names for what every such processor can run

_EAX, _EBX, _ECX, _EDX = range(4)
_EXTENDED = 0x8000_0000
# LLVM's name: the leaf, subleaf, register and bit of `cpuid`.
_CPUID = {
    "fma": (1, 0, _ECX, 12),
    "sse4.2": (1, 0, _ECX, 20),
    "movbe": (1, 0, _ECX, 22),
    "popcnt": (1, 0, _ECX, 23),
    "osxsave": (1, 0, _ECX, 27),
    "f16c": (1, 0, _ECX, 29),
    "bmi": (7, 0, _EBX, 3),
    "avx2": (7, 0, _EBX, 5),
    "bmi2": (7, 0, _EBX, 8),
    "avx512f": (7, 0, _EBX, 16),
    "avx512dq": (7, 0, _EBX, 17),
    "avx512cd": (7, 0, _EBX, 28),
    "avx512bw": (7, 0, _EBX, 30),
    "avx512vl": (7, 0, _EBX, 31),
    "avx512vnni": (7, 0, _ECX, 11),
    "avxvnni": (7, 1, _EAX, 4),
    "lzcnt": (_EXTENDED + 1, 0, _ECX, 5),
}
_SAVES_YMM, _SAVES_ZMM = 0x06, 0xE6  # in XCR0: the registers that the system keeps over a context switch
# LLVM has no intrinsic for `cpuid`, and llvmlite on an ARM host has no x86 assembler.
_OPCODES = {"cpuid": "0fa2", "xgetbv": "0f01d0"}
_BEFORE = "53 4989d0 89f8 89f1"  # push rbx; mov r8, rdx; mov eax, edi; mov ecx, esi
_AFTER = "418900 41895804 41894808 4189500c 5b c3"  # store eax, ebx, ecx and edx at r8; pop rbx; ret

_AT_HWCAP = 16
# LLVM's name: Linux's bit in AT_HWCAP, and Apple's name.
_ARM = {"dotprod": (20, "hw.optional.arm.FEAT_DotProd"), "fullfp16": (10, "hw.optional.arm.FEAT_FP16")}


def _execute(f: Function, instruction: str, eax: int, ecx: int) -> Pointer:
    """The four registers after it."""
    code = data.literal(bytes.fromhex(_BEFORE + _OPCODES[instruction] + _AFTER))
    f.module.declarations[instruction] = (
        f"define internal void @{instruction}(i64, i64, ptr) naked noinline optnone prologue {code} {{ unreachable }}"
    )
    f.call(instruction, eax, ecx, registers := f.array(U32, 4))
    return registers


def _x86_has(f: Function, feature: str) -> Value:
    leaf, subleaf, register, bit = _CPUID[feature]
    has_leaf = _execute(f, "cpuid", leaf & _EXTENDED, 0)[_EAX] >= leaf
    return has_leaf & (_execute(f, "cpuid", leaf, subleaf)[register] >> bit & 1).to(BOOL)


def _arm_has(f: Function, feature: str, platform: Platform) -> Value:
    bit, name = _ARM[feature]
    if not platform.is_apple:
        return (f.call_integer("getauxval", _AT_HWCAP) >> bit & 1).to(BOOL)
    answer, size = f.array(I32, 1), f.array(I64, 1)
    answer[0], size[0] = 0, I32.itemsize
    f.call("sysctlbyname", data.string(f, name), answer, size, "ptr null", 0, returns="i32")
    return answer[0].to(BOOL)


def is_supported(f: Function, platform: Platform) -> None:
    """Returns 1 if the target's code can run here."""
    features, is_x86 = platform.target.features, platform.target.architecture == "x86_64"
    is_wide = "avx2" in features
    for feature in (*features, *["osxsave"] * is_wide):
        with f.when(~(_x86_has(f, feature) if is_x86 else _arm_has(f, feature, platform))):
            f.leave(0)
    if is_wide:
        # macOS starts to save AVX-512's registers only at their first use.
        saved = _SAVES_ZMM if "avx512f" in features and not platform.is_apple else _SAVES_YMM
        with f.when((_execute(f, "xgetbv", 0, 0)[_EAX] & saved).differs(saved)):
            f.leave(0)
    f.leave(1)
