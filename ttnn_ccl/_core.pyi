from collections.abc import Callable, Sequence
from typing import Protocol, TypeAlias, TypedDict, final, type_check_only

import torch

_Shards: TypeAlias = torch.Tensor | tuple[torch.Tensor, ...]

MAX_DEVICES: int
MAX_LINKS: int

def register(**objects: object) -> None: ...

@final
class ForkMark:
    def has_forked(self) -> bool: ...

class Origin:
    def __init__(
        self, replication: int, shape: Sequence[int], mapping: object = None, /
    ) -> None: ...

class Tensor:
    __slots__: tuple[str, ...]
    _data: _Shards | None

def host_segment_bytes(ranks_on_host: int, /) -> int: ...
def segment_bytes(size: int, /) -> int: ...
def shared_buffer_bytes(part_bytes: int, size: int, /) -> int: ...
def create_segment(bytes: int, /) -> int: ...  # A descriptor.
def map_shared_buffer(
    descriptor: int, id: int, part_bytes: int, rank: int, size: int, /
) -> torch.Tensor: ...

@final
class GroupOptions:
    def __init__(
        self, rank: int, size: int, timeout_ms: int, cores: int, gpu_id: Callable[[int], str], /
    ) -> None: ...

@final
class ProcessGroup:
    @staticmethod
    def on_one_host(options: GroupOptions, descriptor: int, /) -> ProcessGroup: ...
    @staticmethod
    def on_hosts(
        options: GroupOptions, hosts: Sequence[int], networks: object, descriptor: int, /
    ) -> ProcessGroup: ...
    def open_mesh(self, dims: Sequence[int], gpu: int | None, /) -> Mesh: ...
    def row_on(self, gpu: int | None, /) -> Mesh: ...
    def endpoint(self) -> object: ...  # A capsule.
    def exchange(self, op: str, message: bytes, /) -> list[bytes]: ...
    def allocate_shared(self, gpu: int, id: int, nbytes: int, /) -> torch.Tensor | None: ...
    def skip_call(self) -> None: ...

@final
class Heap: ...

def open_pool(memory: torch.Tensor, /) -> tuple[str, str, Heap]: ...

@final
class Mesh:
    def __init__(
        self, dims: Sequence[int], gpus: Sequence[int], concurrent: bool | None, timeout_ms: int, /
    ) -> None: ...
    def check_open(self, op: str, /) -> None: ...
    def close(self) -> None: ...
    def synchronize(self) -> None: ...
    def is_concurrent(self) -> bool: ...
    def empty(self, shapes: Sequence[Sequence[int]], like: torch.Tensor, /) -> _Shards: ...
    def enable_program_cache(self, enabled: bool, /) -> None: ...
    def clear_program_cache(self) -> None: ...
    def program_cache_size(self) -> int: ...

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

# `options` is an ExpertOptions. For the two after it, see cpp/ops/experts.hpp.
def all_to_all_dispatch(
    mesh: Mesh,
    options: tuple[int | None, ...],
    refuses_bad_routes: bool,
    graph_flag: torch.Tensor | None,
    tokens: _Shards,
    indices: _Shards,
    mapping: _Shards,
    /,
    *outputs: _Shards,
) -> tuple[_Shards, _Shards]: ...
def all_to_all_combine(
    mesh: Mesh,
    options: tuple[int | None, ...],
    refuses_bad_routes: bool,
    graph_flag: torch.Tensor | None,
    local_reduce: bool,
    results: _Shards,
    metadata: _Shards,
    mapping: _Shards,
    /,
    *outputs: _Shards,
) -> _Shards: ...

# By op. Each takes a call's arguments and keywords, and gives None unless the call is a usual one.
SHORTCUTS: dict[str | None, Callable[[tuple[object, ...], dict[str, object]], object]]

def try_product(x: torch.Tensor, weight: torch.Tensor, /) -> torch.Tensor | None: ...

# `arguments` is from `fusion_arguments`.
def all_reduce_fused(
    mesh: Mesh,
    shards: _Shards,
    results: int,
    cluster_axis: int | None,
    arguments: tuple[object, ...],
    has_equal_shards: bool,
    /,
) -> list[_Shards]: ...

@final
class Accumulator:
    """See cpp/bindings/reducer.cpp."""

    def __init__(
        self,
        mesh: Mesh,
        shape: Sequence[int],
        like: torch.Tensor,
        op: int,
        splits: bool,
        init: float | None,
        cluster_axis: int | None,
        /,
    ) -> None: ...
    def start_with(self, init: _Shards, replicated: int, /) -> None: ...
    def update(self, replicated: int, x: _Shards, index: _Shards | None = None, /) -> None: ...
    def finalize(self, dim: int | None, may_consume: bool, /) -> tuple[_Shards, int]: ...
    def finalize_fused(
        self, arguments: tuple[object, ...], convert: Callable[[_Shards], _Shards] | None, /
    ) -> list[_Shards]: ...
    def contents(self) -> tuple[_Shards, int]: ...
    def is_consumed(self) -> bool: ...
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
def release_cached_memory() -> int: ...
def cuda_architectures() -> str: ...
def why_cuda_is_unusable() -> str: ...
def gpus() -> list[tuple[str, int, int]]: ...  # Name, compute capability, bytes.
def invariant_empty(shape: Sequence[int], dtype: torch.dtype, /) -> torch.Tensor: ...

# These take the arguments of their twins in kernels/triton.
def invariant_linear(*arguments: object) -> None: ...
def invariant_embedding(*arguments: object) -> None: ...
def invariant_rms_norm(*arguments: object) -> None: ...
def invariant_log_softmax(*arguments: object) -> None: ...
def invariant_argmax(*arguments: object) -> None: ...
def invariant_attention(*arguments: object) -> None: ...
def invariant_isa() -> str: ...
def available_invariant_isas() -> list[str]: ...
