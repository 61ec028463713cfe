"""Names from ttnn: keywords that have several spellings, and attributes that ttnn_ccl lacks."""

import functools
from collections.abc import Callable
from typing import Any, NoReturn, TypeVar

from ttnn_ccl._base.errors import ArgumentTypeError

_Result = TypeVar("_Result")
_Class = TypeVar("_Class", bound=type)


def aliased(**names: str) -> Callable[[Callable[..., _Result]], Callable[..., _Result]]:
    """Lets a function take each keyword of `names` for the parameter that is its value."""

    def decorate(function: Callable[..., _Result]) -> Callable[..., _Result]:
        @functools.wraps(function)
        def call(*args: Any, **keywords: Any) -> _Result:
            spelled: dict[str, str] = {}
            for keyword in keywords:
                if (other := spelled.setdefault(names.get(keyword, keyword), keyword)) != keyword:
                    raise ArgumentTypeError(
                        f"{function.__qualname__}: give {other} or {keyword}, not both"
                    )
            return function(*args, **{name: keywords[given] for name, given in spelled.items()})

        return call

    return decorate


def missing_name(owner: str, name: str) -> AttributeError:
    """The error for a name that ttnn may have and we lack."""
    return AttributeError(
        f"{owner} has no attribute {name!r}; docs/compatibility.md lists the part "
        "of ttnn that ttnn_ccl has, and how to add an op of your own"
    )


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


def lacks(names: str) -> Callable[[_Class], _Class]:
    """`explain_missing` for `names` of a class, where `__getattr__` would slow every lookup."""

    def decorate(owner: _Class) -> _Class:
        for name in names.split():
            setattr(owner, name, _Missing(name))
        return owner

    return decorate
