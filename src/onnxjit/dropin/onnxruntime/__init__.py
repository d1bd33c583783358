"""onnxjit under onnxruntime's name. `onnxjit.install()` and `onnxjit exec` put this folder first on the path."""

import importlib.machinery
import importlib.util
import os
import sys

_here = os.path.dirname(__file__)
_elsewhere = [folder for folder in sys.path if os.path.abspath(folder) != os.path.dirname(_here)]

if importlib.util.find_spec("onnxjit"):
    import onnxjit
    from onnxjit import *  # noqa: F403

    __version__ = onnxjit.get_version_string()
    sys.modules[f"{__name__}.capi"] = onnxjit.capi
    # Where onnxruntime is installed, its Python tools, such as onnxruntime.quantization, stay importable.
    if _installed := importlib.machinery.PathFinder.find_spec(__name__, _elsewhere):
        __path__ = [_here, *(_installed.submodule_search_locations or ())]
else:
    print(f"onnxjit is not installed for {sys.executable}, which keeps its own onnxruntime", file=sys.stderr)
    sys.path[:] = _elsewhere
    del sys.modules[__name__]
    importlib.import_module(__name__)
