"""Decoding images, which Pillow does."""

import io

import numpy as np

from onnxjit.errors import InvalidArgument, Unsupported
from onnxjit.runtime.host import Function

_FORMATS = ("BMP", "JPEG", "JPEG2000", "PNG", "PPM", "TIFF", "WEBP")  # those that ONNX names


def decode(pixel_format: str) -> Function:
    try:
        from PIL import Image
    except ImportError:
        raise Unsupported("it needs Pillow: pip install 'onnxjit[images]'") from None

    def decoded(data: np.ndarray) -> list[np.ndarray]:
        try:
            with Image.open(io.BytesIO(data.tobytes()), formats=_FORMATS) as image:
                pixels = np.asarray(image.convert("L" if pixel_format == "Grayscale" else "RGB"))
        except (OSError, Image.DecompressionBombError) as error:
            raise InvalidArgument(f"cannot decode the image: {error}") from None
        return [np.atleast_3d(pixels)[..., :: -1 if pixel_format == "BGR" else 1]]

    return decoded
