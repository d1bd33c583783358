"""The classes that onnxruntime defines in Python."""

from onnxjit.api.binding import IOBinding
from onnxjit.api.session import InferenceSession
from onnxjit.api.values import OrtValue

Session = InferenceSession
