"""The package's exceptions. The extension raises these too."""


class Error(RuntimeError):
    """The base of everything that ttnn_ccl raises."""


class ArgumentError(Error, ValueError):
    """A call broke a rule. Nothing was written, and the mesh is still usable."""


class ArgumentTypeError(ArgumentError, TypeError):
    """An argument has the wrong Python type, or a keyword is unknown."""


class OutOfMemoryError(Error):
    """An allocation cannot succeed. Nothing was written, and the mesh is still usable."""


class CommunicationError(Error):
    """A device gave up on a peer. The outputs of that call are undefined."""
