"""The operating systems that an object file can be for, and the little that the runtime asks of them."""

import re
from typing import NamedTuple, Self

import llvmlite.binding as llvm

from onnxjit.backends.cpu import targets
from onnxjit.backends.cpu.language import Function
from onnxjit.backends.cpu.targets import Target
from onnxjit.backends.cpu.values import Value
from onnxjit.errors import InvalidArgument
from onnxjit.ir.dtypes import I32, I64

ALIASES = {"aarch64": "neon"}
_VERSION = r"(\d{1,3}(\.\d{1,2}){0,2})?"
_TRIPLE = (
    r"(x86_64|aarch64|arm64)-("
    r"((unknown|pc|none|redhat|suse|alpine|conda|poky)-)?linux(-(gnu|musl|android\d{0,3}))?"
    rf"|apple-((darwin|macosx?){_VERSION}|ios{_VERSION}(-simulator)?))"
)
_APPLE_ONLINE_PROCESSORS = 58  # for sysconf
_AFFINITY_WORDS = 128


def target_names() -> list[str]:
    return ["host", *ALIASES, *targets.TARGETS]


def _architecture(triple: str) -> str:
    return triple.partition("-")[0].replace("arm64", "aarch64")


class Platform(NamedTuple):
    target: Target
    triple: str

    @classmethod
    def named(cls, target_name: str | None, triple: str | None) -> Self:
        """LLVM aborts on what it does not know, so only what the runtime supports gets through.

        A triple alone means its architecture's plainest target. A target alone means this machine's system if it
        has that architecture, and otherwise Linux.
        """
        if target_name not in (None, *target_names()):
            raise InvalidArgument(f"the target must be one of {', '.join(target_names())}, got {target_name!r}")
        if triple is not None and not re.fullmatch(_TRIPLE, triple, re.ASCII):
            raise InvalidArgument(
                "the triple must name x86_64 or aarch64, and Linux, Android, macOS or iOS, as do aarch64-linux-gnu, "
                f"aarch64-linux-android24, arm64-apple-macos11 and arm64-apple-ios14, got {triple!r}"
            )
        if target_name is None and triple is not None:
            target = [each for each in targets.TARGETS.values() if each.architecture == _architecture(triple)][-1]
        elif target_name is None or target_name == "host":
            target = targets.chosen()
        else:
            target = targets.TARGETS[ALIASES.get(target_name, target_name)]
        if triple is None:
            host = llvm.get_process_triple()
            return cls(
                target,
                host if _architecture(host) == target.architecture else f"{target.architecture}-unknown-linux-gnu",
            )
        if _architecture(triple) != target.architecture:
            raise InvalidArgument(f"the target {target.name} is for {target.architecture}, but the triple is {triple}")
        return cls(target, re.sub(r"^(\w+)-linux", r"\1-unknown-linux", triple))  # LLVM reads the parts by position

    @property
    def is_apple(self) -> bool:
        return "-apple-" in self.triple

    def processors(self, f: Function) -> Value:
        """How many this process may run on; 0 or less if the system does not say."""
        if self.is_apple:
            return f.call_integer("sysconf", f.value(_APPLE_ONLINE_PROCESSORS, I32))
        mask, count = f.array(I64, _AFFINITY_WORDS), f.variable(0)
        for word in f.loop(_AFFINITY_WORDS):
            mask[word] = 0
        f.call("sched_getaffinity", "i32 0", 8 * _AFFINITY_WORDS, mask, returns="i32")
        for word in f.loop(_AFFINITY_WORDS):
            count.set(count.value + mask[word].intrinsic("ctpop"))
        return count.value
