"""From the text of kernels to machine code, with Triton's compiler. It needs no GPU."""

# mypy: disable-error-code="import-untyped"

import atexit
import functools
import linecache
import os
import shutil
import tempfile
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from triton.language import standard
from triton.language.extra import libdevice
from triton.runtime.jit import JITCallable

from onnxjit.backends.cuda.target import Code, Target
from onnxjit.errors import Unsupported
from onnxjit.runtime import cache, threads

# The interpreter recognises these very functions, and hands their reductions to NumPy.
_COMBINERS = {
    "combine_add": standard._sum_combine,
    "combine_mul": standard._prod_combine,
    "combine_max": standard._elementwise_max,
    "combine_min": standard._elementwise_min,
}
# Keep denormals, and round each product, as on the CPU. Kernels ask for fused multiply-adds by name.
_ARITHMETIC = {"enable_reflect_ftz": False, "enable_fp_fusion": False}
_PARSING, _parse = threading.Lock(), JITCallable.parse


def _parse_alone(function: JITCallable) -> Any:
    """Python 3.11.7 can raise SystemError when two threads are in `ast.parse`, as Triton's compilations may be."""
    with _PARSING:
        return _parse(function)


JITCallable.parse = _parse_alone


def function_of(code: Code, **replaced: Any) -> Callable[..., None]:
    """Triton reads a function's source, which `linecache` serves without a file."""
    path = f"onnxjit-{cache.checksum(code.text.encode())}.py"
    linecache.cache[path] = (len(code.text), None, code.text.splitlines(keepends=True), path)
    names = {"__name__": "onnxjit_kernel", "tl": tl, "libdevice": libdevice, **_COMBINERS, **replaced}
    exec(compile(code.text, path, "exec"), names)
    return names[code.name]


def compiled(code: Code, target: Target) -> Any:
    """Triton's compiled kernel, with as deep a pipeline as the device's shared memory allows."""
    function = triton.JITFunction(function_of(code))
    signature = {name: kind.removesuffix(":16") for name, kind in zip(function.arg_names, code.parameters, strict=True)}
    hints = {(at,): [["tt.divisibility", 16]] for at, kind in enumerate(code.parameters) if kind.endswith(":16")}
    source = ASTSource(function, signature, attrs=hints)
    for stages in range(code.stages, 0, -1):
        options = {"num_warps": code.warps, "num_stages": stages, **_ARITHMETIC}
        kernel = triton.compile(source, GPUTarget("cuda", target.capability, 32), options)
        if kernel.metadata.shared <= target.shared_bytes:
            assert not kernel.metadata.global_scratch_size and not kernel.metadata.profile_scratch_size
            return kernel
    raise Unsupported(f"a {code.name} kernel needs more than the device's {target.shared_bytes} bytes of shared memory")


def _provide_cache_folder() -> None:
    """Triton compiles only into a folder of its own, which a read-only home cannot hold."""
    try:
        os.makedirs(triton.knobs.cache.dir, exist_ok=True)
        tempfile.TemporaryFile(dir=triton.knobs.cache.dir).close()
    except OSError:
        triton.knobs.cache.dir = folder = tempfile.mkdtemp(prefix="onnxjit-triton-")
        atexit.register(shutil.rmtree, folder, ignore_errors=True)


def cubins(codes: Sequence[Code], target: Target) -> tuple[bytes, list[Any]]:
    """What `driver.Driver.load` takes. Most of Triton's work, ptxas among it, is done outside the GIL."""
    _provide_cache_folder()
    with ThreadPoolExecutor(threads.available()) as pool:
        kernels = list(pool.map(functools.partial(compiled, target=target), codes))
    images = [kernel.asm["cubin"] for kernel in kernels]
    described = [
        {
            "name": x.metadata.name,
            "bytes": len(image),
            "threads": 32 * x.metadata.num_warps,
            "shared": x.metadata.shared,
        }
        for x, image in zip(kernels, images, strict=True)
    ]
    return b"".join(images), described
