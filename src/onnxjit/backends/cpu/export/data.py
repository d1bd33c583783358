"""Constant data in an object file."""

import numpy as np

from onnxjit.backends.cpu.language import Function, Module
from onnxjit.backends.cpu.values import Pointer
from onnxjit.ir.dtypes import U8


def literal(content: bytes) -> str:
    return f'[{len(content)} x i8] c"' + "".join(f"\\{byte:02X}" for byte in content) + '"'


def define(module: Module, name: str, content: np.ndarray | bytes) -> None:
    raw = content if isinstance(content, bytes) else content.tobytes()
    module.declarations[name] = f"@{name} = private constant {literal(raw)}, align 8"


def string(f: Function, text: str) -> Pointer:
    define(f.module, name := f"string{len(f.module.declarations)}", text.encode() + b"\0")
    return Pointer(f, f"@{name}", U8)
