"""The list form, and the ways to spell a call."""

import numpy as np
import pytest
import reference
import torch
from hypothesis import given
from hypothesis import strategies as st
from reference import assert_same_bits
from targets import distribute, shards_of

import ttnn_ccl as ttnn
from ttnn_ccl import ReduceType


def numbered(count, shape=(4, 6), device="cpu"):
    size = int(np.prod(shape))
    return [torch.arange(size, device=device).view(shape) + 100.0 * i for i in range(count)]


@pytest.mark.parametrize(
    "view",
    [
        lambda t: t.T,
        lambda t: t[:, ::2],
        lambda t: t.flatten()[1:],
        lambda t: t[:1].expand(3, 6),
        lambda t: t.requires_grad_(),
        lambda t: torch.complex(t, t).conj().imag[:1, :1],
    ],
    ids=["transposed", "strided", "unaligned", "expanded", "grad", "negated"],
)
def test_torch_items_of_any_strides(backend, view):
    items = [view(item) for item in numbered(3, device=backend)]
    plain = [item.detach().resolve_neg().cpu() for item in items]
    assert_same_bits(ttnn.all_gather(items, -1), reference.all_gather(plain, -1))
    assert_same_bits(ttnn.reduce_scatter(items, 0), reference.reduce_scatter(plain, 0))
    assert_same_bits(ttnn.all_reduce(items), reference.all_reduce(plain))


def test_conjugated_items_are_resolved():
    item = torch.tensor([1 + 2j]).conj()
    assert ttnn.all_gather([item, item], 0)[0].tolist() == [1 - 2j, 1 - 2j]


def test_each_result_has_its_own_memory(backend):
    item = torch.ones(5, device=backend)
    results = ttnn.all_reduce([item] * 3)
    results[0].zero_()
    assert [result.sum().item() for result in results] == [0, 15, 15]
    assert all(result.device == item.device for result in results)
    assert ttnn.all_reduce([item])[0].data_ptr() != item.data_ptr()


def test_scalars_reduce(backend):
    results = ttnn.all_reduce([torch.tensor(value, device=backend) for value in (1.0, 2.0)])
    assert [(result.shape, result.item()) for result in results] == [((), 3.0)] * 2


@pytest.mark.parametrize(
    "view", [lambda a: a, lambda a: a[::-1, ::2], lambda a: a.astype(">i4"), np.asfortranarray]
)
def test_numpy_items(view):
    items = [view(item.numpy()) for item in numbered(3)]
    items[1].flags.writeable = False
    for result in ttnn.all_reduce(items):
        assert isinstance(result, np.ndarray)
        np.testing.assert_array_equal(result, sum(items))


def test_outputs_of_any_strides_are_written(backend):
    bases = numbered(2, (4, 2), backend)
    columns = [base[:, 0] for base in bases]
    assert ttnn.all_reduce(columns, output_tensor=columns) is columns
    assert bases[0].flatten().tolist() == [100, 1, 104, 3, 108, 5, 112, 7]


SLICES = st.builds(slice, st.integers(0, 5), st.integers(0, 6), st.integers(1, 3))


@given(st.tuples(SLICES, SLICES), st.integers(0, 9), st.booleans(), st.booleans())
def test_outputs_may_interleave_but_not_share_an_element(backend, key, shift, transposes, as_numpy):
    def views(base):
        first, second = base[:36].reshape(6, 6)[key], base[shift : shift + 36].reshape(6, 6)
        return [first, second.T[key] if transposes else second[key]]

    places = [set(view.flatten().tolist()) for view in views(torch.arange(45))]
    as_numpy = as_numpy and backend == "cpu"
    base = np.zeros(45, np.float32) if as_numpy else torch.zeros(45, device=backend)
    outputs = views(base)
    inputs = [outputs[0] + 1, outputs[0] + 2]
    if places[0] & places[1]:
        with pytest.raises(ttnn.ArgumentError, match=r"shard \d overlaps its shard \d"):
            ttnn.all_reduce(inputs, output_tensor=outputs)
        assert not base.any()
    else:
        ttnn.all_reduce(inputs, output_tensor=outputs)
        assert base.tolist() == [3 * (at in places[0] | places[1]) for at in range(45)]


def test_outputs_that_overlap_at_one_element(backend):
    base, inputs = torch.zeros(6, device=backend), numbered(2, (2,), backend)
    with pytest.raises(ttnn.ArgumentError, match="shard 0 overlaps its shard 1"):
        ttnn.reduce_scatter(
            [x.repeat(2) for x in inputs], 0, output_tensor=[base[0:4:2], base[2:6:2]]
        )
    ttnn.reduce_scatter([x.repeat(2) for x in inputs], 0, output_tensor=[base[0:4:2], base[1:5:2]])
    assert base.tolist() == [100, 100, 102, 102, 0, 0]


def test_autograd_notices_an_output_that_was_overwritten():
    a, b = torch.ones(2, requires_grad=True), [torch.ones(2), torch.ones(2)]
    loss = (a * b[0]).sum()
    ttnn.all_reduce(b, output_tensor=b)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_numpy_outputs_are_written_even_if_torch_cannot_view_them():
    outputs = [np.zeros(2), np.zeros(2)[::-1]]
    ttnn.all_gather([np.array([1.0]), np.array([2.0])], 0, output_tensor=outputs)
    assert [output.tolist() for output in outputs] == [[1, 2], [1, 2]]


def test_single_device_tensors_know_their_mesh(mesh):
    shards = numbered(8)
    items = ttnn.get_device_tensors(distribute(shards, mesh))
    results = ttnn.all_gather(items, 0, cluster_axis=0)
    assert [result.device() for result in results] == [item.device() for item in items]
    expected = reference.per_group(reference.all_gather, shards, (2, 4), 0, 0)
    assert_same_bits([ttnn.to_torch(result) for result in results], expected)
    some = ttnn.all_reduce([items[5], items[2]])
    assert_same_bits([ttnn.to_torch(each) for each in some], [shards[5] + shards[2]] * 2)


def test_mesh_device_gives_a_list_its_groups(mesh):
    items = [torch.tensor([i], device=mesh.backend) for i in range(8)]
    assert ttnn.all_gather(items, 0, 0, mesh)[1].tolist() == [1, 5]
    assert ttnn.all_gather(items, 0, 1, mesh)[5].tolist() == [4, 5, 6, 7]


def test_spellings_of_reduce_scatter(mesh):
    shards = numbered(8)
    tensor = distribute(shards, mesh)
    expected = reference.per_group(reference.reduce_scatter, shards, (2, 4), 1, 1, ReduceType.Max)
    for result in (
        ttnn.reduce_scatter(tensor, 1, ReduceType.Max, cluster_axis=1),
        ttnn.reduce_scatter(tensor, 1, 1, mesh, ReduceType.Max),
        ttnn.reduce_scatter(tensor, -1, 1, mesh, math_op=ReduceType.Max),
        ttnn.reduce_scatter(tensor, scatter_dim=1, math_op=ReduceType.Max, cluster_axis=1),
    ):
        assert_same_bits(shards_of(result), expected)


def test_tuning_keywords_change_nothing():
    items = numbered(2)
    tuned = ttnn.all_gather(items, 0, num_workers=4, chunks_per_sync=2, subdevice_id=None)
    assert_same_bits(tuned, reference.all_gather(items, 0))
    assert (ttnn.Topology.Mesh, ttnn.Topology.Torus) == (ttnn.Topology.Linear, ttnn.Topology.Ring)
