"""The package's exceptions. The extension raises these too."""

from collections.abc import Iterable, Mapping


class Error(RuntimeError):
    """The base of ttnn_ccl's own exceptions."""


class ArgumentError(Error, ValueError):
    """A call broke a rule. Nothing was written, and the mesh is still usable."""


class ArgumentTypeError(ArgumentError, TypeError):
    """An argument has the wrong Python type, or a keyword is unknown."""


class OutOfMemoryError(Error):
    """An allocation cannot succeed. Nothing was written, and the mesh is still usable."""


class CommunicationError(Error):
    """A device gave up on a peer. The outputs of that call are undefined."""


def check_keywords(op: str, keywords: Mapping[str, object], known: Iterable[str]) -> None:
    """Refuses an unknown key of `**keywords`, with Python's own message."""
    if unknown := keywords.keys() - known:
        raise ArgumentTypeError(f"{op}() got an unexpected keyword argument {min(unknown)!r}")


def full_type_name(value: object) -> str:
    """The type's name with its module, since torch's Tensor and ours have one name."""
    return f"{type(value).__module__}.{type(value).__name__}".removeprefix("builtins.")


def refuse_reducer(op: str, value: object) -> None:
    """Raises if `value`, which should be a tensor, is a reducer."""
    if getattr(type(value), "_is_reducer", False):
        raise ArgumentTypeError(f"{op}: got a Reducer; finalize_reducer gives its tensor")
