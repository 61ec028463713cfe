"""How these layers reach the core's classes and modules, which do not know of them."""

from collections.abc import Callable
from typing import NoReturn, TypeVar

_Function = TypeVar("_Function", bound=Callable[..., object])


def method_of(owner: type) -> Callable[[_Function], _Function]:
    """Makes the decorated function a method of `owner`."""

    def attach(function: _Function) -> _Function:
        function.__qualname__ = f"{owner.__name__}.{function.__name__}"
        setattr(owner, function.__name__, function)
        return function

    return attach


def explain_missing(module: str) -> Callable[[str], NoReturn]:
    """A module's `__getattr__`, which tells where to look up a name that ttnn has and we lack."""

    def missing(name: str) -> NoReturn:
        raise AttributeError(
            f"module {module!r} has no attribute {name!r}; docs/compatibility.md lists the part "
            "of ttnn that ttnn_ccl has, and how to add an op of your own"
        )

    return missing
