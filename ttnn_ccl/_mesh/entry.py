"""What every op does on entry, and when it refuses its arguments.

On a mesh of processes, a call that one process refuses may be made by the others. Each process
counts its refusals and the next exchange compares the counts, or that exchange would pair one
process's next call with the others' previous one.
"""

import copy
import functools
from collections.abc import Callable, MutableSequence
from typing import Any, TypeVar, cast

import numpy as np
import torch
from torch.compiler import is_compiling

from ttnn_ccl._base import _core
from ttnn_ccl._mesh.device import MeshDevice, process_meshes
from ttnn_ccl._mesh.recording import captures, leaves

_Function = TypeVar("_Function", bound=Callable[..., Any])


def with_shortcut(function: _Function) -> _Function:
    """`collective`, for an op whose usual call the extension takes from start to end."""
    return collective(function, function.__name__)


def collective(function: _Function, shortcut: str | None = None) -> _Function:
    """Marks an op whose arguments may be, or hold, the caller's own buffers."""

    @functools.wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        try:
            if shortcut and arguments and not captures:
                given = arguments[0]
                is_usual = isinstance(given, _core.Tensor) or (
                    type(given) is list and not is_compiling()
                )
                if (
                    is_usual
                    and (done := _core.SHORTCUTS[shortcut](arguments, keywords)) is not None
                ):
                    return done
            return function(*arguments, **keywords)
        except Exception as error:
            if not is_compiling():
                meshes = _meshes_in(arguments, keywords)
                is_local = not meshes and any(map(_holds_buffers, [*arguments, *keywords.values()]))
                # If the tensor is what is wrong, the call may have been meant for any mesh.
                _count_refusal(error, meshes if meshes or is_local else set(process_meshes))
            raise

    return cast(_Function, call)


def operation(function: _Function) -> _Function:
    """Marks any other op. A trace keeps its arguments as they are now."""

    @functools.wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        try:
            if captures:
                arguments = snapshot(arguments)
                keywords = {name: snapshot(value) for name, value in keywords.items()}
            return function(*arguments, **keywords)
        except Exception as error:
            _count_refusal(error, _meshes_in(arguments, keywords))
            raise

    return cast(_Function, call)


def snapshot(value: Any) -> Any:
    """`value`, with copies of the sizes and numbers in it that its caller could change later."""
    if type(value) in (list, tuple):
        return type(value)(map(snapshot, value))
    if isinstance(value, slice):
        return slice(snapshot(value.start), snapshot(value.stop), snapshot(value.step))
    if isinstance(value, torch.Tensor):
        return value.detach().clone()
    return copy.copy(value) if isinstance(value, MutableSequence | np.ndarray) else value


def _holds_buffers(value: object) -> bool:
    return isinstance(value, list | tuple) and any(
        isinstance(item, torch.Tensor | np.ndarray) for item in value
    )


def _meshes_in(arguments: tuple[Any, ...], keywords: dict[str, Any]) -> set[MeshDevice]:
    """The meshes among the arguments, and those of their tensors and reducers."""
    places = [getattr(each, "_mesh", each) for each in leaves([arguments, *keywords.values()])]
    return {place for place in places if isinstance(place, MeshDevice)}


def _count_refusal(error: Exception, meshes: set[MeshDevice]) -> None:
    for mesh in meshes:
        if mesh.is_distributed:
            # An op that is made of others is refused by each of them in turn, and counts once.
            counted = vars(error).setdefault("_counted_on", set())
            if id(mesh) not in counted:
                counted.add(id(mesh))
                mesh._skip_call()
