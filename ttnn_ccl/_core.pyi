from collections.abc import Callable, Sequence
from typing import Protocol, TypeAlias, TypedDict, final, type_check_only

import torch

_Shards: TypeAlias = torch.Tensor | tuple[torch.Tensor, ...]

MAX_DEVICES: int
MAX_LINKS: int

_Parts: TypeAlias = torch.Tensor | Sequence[torch.Tensor]  # Equal parts, or one for each rank.

def create_segment(size: int, /) -> int: ...  # A descriptor.

@final
class Communicator:
    """`op` is a value of ReduceType."""

    def __init__(
        self, descriptor: int, rank: int, size: int, timeout_ms: int, cores: int, spins: bool, /
    ) -> None: ...
    def all_reduce(self, tensor: torch.Tensor, op: int, /) -> None: ...
    def reduce(self, tensor: torch.Tensor, op: int, root: int, /) -> None: ...
    def broadcast(self, tensor: torch.Tensor, root: int, /) -> None: ...
    def all_gather(self, outputs: _Parts, tensor: torch.Tensor, /) -> None: ...
    def reduce_scatter(self, output: torch.Tensor, inputs: _Parts, op: int, /) -> None: ...
    def all_to_all(
        self,
        outputs: _Parts,
        inputs: _Parts,
        output_counts: list[int] | None,
        input_counts: list[int] | None,
        /,
    ) -> None: ...
    def barrier(self) -> None: ...
    def exchange(self, op: str, message: bytes, /) -> list[bytes]: ...
    def synchronize(self) -> None: ...
    def skip_call(self) -> None: ...
    def poison(self, reason: str, /) -> None: ...
    def close(self) -> None: ...

@final
class Mesh:
    def __init__(
        self, dims: Sequence[int], gpus: Sequence[int], concurrent: bool | None, timeout_ms: int, /
    ) -> None: ...
    @staticmethod
    def across(dims: Sequence[int], gpus: Sequence[int], processes: Communicator, /) -> Mesh: ...
    def close(self) -> None: ...
    def synchronize(self) -> None: ...
    def is_concurrent(self) -> bool: ...
    def empty(self, shapes: Sequence[Sequence[int]], like: torch.Tensor, /) -> _Shards: ...
    def enable_program_cache(self, enabled: bool, /) -> None: ...
    def clear_program_cache(self) -> None: ...
    def program_cache_size(self) -> int: ...
    def set_delay(self, device: int, microseconds: int, /) -> None: ...

@type_check_only
class _Collective(Protocol):
    """Returns the output's shards."""

    def __call__(
        self,
        mesh: Mesh,
        shards: _Shards,
        results: int,
        output: _Shards | None,
        cluster_axis: int | None,
        topology: int,
        num_links: int | None,
        /,
        *own: int,
    ) -> _Shards: ...

all_gather: _Collective  # own: dim
line_all_gather: _Collective  # own: dim
reduce_scatter: _Collective  # own: dim, math_op
all_reduce: _Collective  # own: math_op, strategy
all_to_all: _Collective  # own: split_dim, concat_dim
mesh_partition: _Collective  # own: dim
all_broadcast: _Collective  # own: the rank whose entry it gives
broadcast: _Collective  # own: the sender's index
point_to_point: _Collective  # own: the sender's and the receiver's index

# By op. Each takes a call's arguments and keywords, and gives None unless the call is a usual one.
SHORTCUTS: dict[str | None, Callable[[tuple[object, ...], dict[str, object]], object]]

def try_product(x: torch.Tensor, weight: torch.Tensor, /) -> torch.Tensor | None: ...

@type_check_only
class _Fused(Protocol):
    def __call__(
        self,
        mesh: Mesh,
        shards: _Shards,
        results: int,
        fusion_op: int,
        residual: _Shards | None,
        norm_weight: _Shards | None,
        bias: _Shards | None,
        scale: _Shards | float | None,
        eps: float,
        swizzled: bool,
        strategy: int,
        cluster_axis: int | None,
        /,
    ) -> list[_Shards]: ...

all_reduce_fused: _Fused
fuse_locally: _Fused  # Each device is a group of its own.

@final
class Accumulator:
    """See cpp/bindings/reducer.cpp."""

    def __init__(
        self,
        mesh: Mesh,
        dims: Sequence[int],
        first_device: int,
        shape: Sequence[int],
        like: torch.Tensor,
        op: int,
        splits: bool,
        init: float | None,
        cluster_axis: int | None,
        /,
    ) -> None: ...
    def start_with(self, init: _Shards, replicated: int, /) -> None: ...
    def update(
        self, replicated: int, is_collected: bool, x: _Shards, index: _Shards | None = None, /
    ) -> tuple[int | None] | None: ...
    def route(self, dim: int | None, is_fused: bool, /) -> tuple[int, int | None, bool]: ...
    def totals(self) -> tuple[_Shards, int]: ...
    def describe(self) -> str: ...

@type_check_only
class _Link(TypedDict):
    sender: int
    receiver: int
    signals: int
    transfers: int
    elements: int  # In the tensor's type.
    partial_elements: int  # In the accumulator's type.

@type_check_only
class _Program(TypedDict):
    title: str
    slots: int
    steps: list[list[str]]  # By rank.
    links: list[_Link]

# `collective` is a value of the C++ enum Collective.
def describe_program(
    collective: int,
    topology: int,
    strategy: int,
    size: int,
    count: int,
    element_bytes: int,
    zero_copy: bool,
    /,
) -> _Program: ...
def available_isas() -> list[str]: ...
def active_isa() -> str: ...
def select_isa(name: str, /) -> None: ...
def cached_bytes() -> int: ...
def release_cached_memory() -> None: ...
def cuda_architectures() -> str: ...
def why_cuda_is_unusable() -> str: ...
def gpus() -> list[tuple[str, int, int]]: ...  # Name, compute capability, bytes.
