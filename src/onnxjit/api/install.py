"""Standing in for onnxruntime."""

import os
import sys
import warnings

# It holds a package named onnxruntime, and the metadata that version checks read.
DROP_IN_FOLDER = os.path.join(os.path.dirname(os.path.dirname(os.path.abspath(__file__))), "dropin")


def install() -> None:
    """Make `import onnxruntime` give onnxjit, in this process and in its `multiprocessing` children."""
    sys.path[:] = [DROP_IN_FOLDER, *(folder for folder in sys.path if folder != DROP_IN_FOLDER)]
    imported = sys.modules.get("onnxruntime")
    if imported is not None and getattr(imported, "install", None) is install:
        return
    if imported is not None:
        warnings.warn("onnxruntime was imported before onnxjit.install(); modules that hold it keep it", stacklevel=2)
    for name in [name for name in sys.modules if name.partition(".")[0] == "onnxruntime"]:
        del sys.modules[name]
