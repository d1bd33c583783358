"""What kernels are written for, and the form that they take. A warm start imports this."""

from typing import NamedTuple


class Target(NamedTuple):
    capability: int  # 90 for sm_90
    processors: int
    shared_bytes: int  # the most that one program can have
    use_tf32: bool = False

    @property
    def has_tensor_cores(self) -> bool:
        """Triton leaves those of Volta and Turing unused."""
        return self.capability >= 80

    @property
    def has_atomics(self) -> bool:
        """Triton's atomics name a memory order, which PTX knows from sm_70 on."""
        return self.capability >= 70


H100 = Target(90, 132, 227 << 10)


class Code(NamedTuple):
    name: str
    text: str
    parameters: tuple[str, ...]  # Triton's types, with ":16" after a multiple of 16
    warps: int
    stages: int
