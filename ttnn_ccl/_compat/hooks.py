"""How these layers reach the core's classes and modules, which do not know of them."""

from collections.abc import Callable
from typing import NoReturn, TypeVar

from ttnn_ccl._base.errors import missing_name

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
        raise missing_name(f"module {module!r}", name)

    return missing


class _Missing:
    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, instance: object, owner: type) -> NoReturn:
        raise missing_name(owner.__name__, self._name)


def explain_missing_attributes(owner: type, names: str) -> None:
    """Does so for `names` of a class, whose every attribute a `__getattr__` would slow down."""
    for name in names.split():
        setattr(owner, name, _Missing(name))
