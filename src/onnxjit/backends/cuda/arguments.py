"""Device memory and a kernel's arguments as numbers, for the driver and the interpreter alike."""

from onnxjit.runtime.gpu.driver import Dispatch, Pointer


class Block:
    def __init__(self, address: int, size: int, owner: object = None) -> None:
        self.address, self.size, self.owner = address, size, owner


def address_of(pointer: Pointer) -> int:
    return pointer.block.address + pointer.offset


def numbers_of(dispatch: Dispatch) -> list[int]:
    return [address_of(x) if isinstance(x, Pointer) else x for x in dispatch.arguments]
