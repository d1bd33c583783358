"""The exceptions that users see. They carry onnxruntime's names, so that existing handlers keep working."""


class Error(Exception):
    """The base of every error that onnxjit raises on purpose."""


class Fail(Error, RuntimeError):
    """The engine could not do what was asked, though the model and the feed may be fine."""


class InvalidArgument(Error, ValueError):
    """A feed, an option or an operator's argument is wrong."""


class InvalidGraph(Error):
    """The model parses but is inconsistent."""


class InvalidProtobuf(Error):
    """The bytes are not an ONNX model."""


class NoSuchFile(Error, FileNotFoundError):
    """The model or its external data is missing."""


class Unsupported(Error, NotImplementedError):
    """The model is valid but uses something that onnxjit lacks."""
