"""The errors that texelrt raises. They live in the lowest layer because every layer raises them."""


class TexelError(Exception):
    """The base of every error that texelrt raises."""

    _origin: str | None = None  # the node that the message names, if it names one


class ModelError(TexelError):
    """The model, or another file that texelrt parses, is damaged or invalid."""


class MissingModelError(ModelError):
    """There is no file at the model's path."""


class UndecodableModelError(ModelError):
    """The bytes are not ONNX's protobuf."""


class UnsupportedError(TexelError):
    """The model is valid, but uses something that texelrt does not implement."""


class InputError(TexelError, ValueError):
    """A feed or an argument does not fit the model."""


class LimitError(TexelError):
    """The work would pass a limit of the device or of the session."""


class DeviceError(TexelError):
    """There is no usable driver, or it failed."""


def error_at(origin: str, kind: type[TexelError], message: str) -> TexelError:
    """An error that names the node it comes from, so that the nodes around that one leave it as it is."""
    error = kind(f"{origin}: {message}")
    error._origin = origin
    return error


def has_origin(error: TexelError) -> bool:
    return error._origin is not None
