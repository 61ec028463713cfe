"""Sets up one case of all_gather, reduce_scatter or all_reduce."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

import torch

import ttnn_ccl
from ttnn_ccl import AllReduceStrategy, Tensor, Topology
from ttnn_ccl._bench import reference
from ttnn_ccl._bench.case import Case
from ttnn_ccl._bench.contest import Contest, check_fits, shards_of, stack_of
from ttnn_ccl._bench.hardware import Hardware
from ttnn_ccl._bench.peers import JAX, PEERS, PLAIN
from ttnn_ccl._bench.timing import Call


def _our_calls(case: Case, tensor: Tensor) -> dict[AllReduceStrategy, Call]:
    """Closures, since `partial` would add a microsecond of its own for the keywords."""
    x: Any = list(shards_of(tensor)) if case.as_list else tensor
    mesh = tensor.device() if case.as_list else None
    op, links, topology = case.math_op, case.num_links, case.topology

    def all_gather() -> object:
        return ttnn_ccl.all_gather(x, -1, mesh_device=mesh, num_links=links, topology=topology)

    def reduce_scatter() -> object:
        return ttnn_ccl.reduce_scatter(
            x, -1, math_op=op, mesh_device=mesh, num_links=links, topology=topology
        )

    def all_reduce(strategy: AllReduceStrategy) -> Call:
        return lambda: ttnn_ccl.all_reduce(
            x, math_op=op, strategy=strategy, mesh_device=mesh, num_links=links, topology=topology
        )

    if case.is_all_reduce:
        return {each: all_reduce(each) for each in case.strategies}
    return {AllReduceStrategy.AUTO: reduce_scatter if case.reduces else all_gather}


def check_runs(case: Case, hardware: Hardware, peers: Collection[str]) -> None:
    """Raises now, and not at the end of a long run, if the case cannot be measured."""
    # Ours and the peers' outputs, those in graphs, and the reference's float32 temporaries.
    outputs = (2 + len(case.strategies)) * case.output_bytes
    needed = case.input_bytes + outputs + 6 * max(case.size, 4 * case.count)
    if JAX in peers:  # Its own inputs, two sets of outputs, and XLA's temporaries.
        needed += 2 * case.input_bytes + 2 * case.output_bytes
    if PLAIN in peers:
        needed += case.input_bytes + case.output_bytes
    check_fits(case, needed, hardware.place, "--max or --sizes")
    tiny = replace(case, shape=(case.devices,))
    ones = torch.ones(tiny.input_shape, dtype=case.dtype)
    for call in _our_calls(tiny, ttnn_ccl.from_torch(ones, device=hardware.mesh)).values():
        call()


def set_up(case: Case, hardware: Hardware, peers: Collection[str]) -> Contest:
    inputs = reference.make_inputs(case, hardware.place)
    tensor = ttnn_ccl.from_callback(inputs.__getitem__, device=hardware.mesh)
    outputs = hardware.empty_stack(case.output_shape, case.dtype)
    others = {name: PEERS[name](case, stack_of(tensor), outputs) for name in peers if name in PEERS}
    if PLAIN in peers:
        plain = replace(case, shape=(case.count,), topology=Topology.Direct)
        flat = ttnn_ccl.from_callback(lambda i: inputs[i].flatten(), device=hardware.mesh)
        others[PLAIN] = {how.name.lower(): call for how, call in _our_calls(plain, flat).items()}
    return Contest(_our_calls(case, tensor), others, reference.expected_outputs(case, inputs))
