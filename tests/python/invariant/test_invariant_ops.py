"""Each op is close to torch in float64, and has the same bits however its work is cut up."""

import os
import subprocess
import sys

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from targets import examples_for
from torch.nn import functional
from tracing import assert_replays, capture

import ttnn_ccl as ttnn
from ttnn_ccl import _core, invariant

ERRORS = {torch.float32: 1e-5, torch.bfloat16: 2e-2, torch.float16: 3e-3}
ACTIVATIONS = {
    None: lambda x: x,
    "silu": functional.silu,
    "relu": functional.relu,
    "gelu": functional.gelu,
    "gelu_approx": lambda x: functional.gelu(x, approximate="tanh"),
}
dtypes = st.sampled_from(list(ERRORS))


def normal(*shape, dtype, scale=1.0):
    return (torch.randn(shape) * scale).to(dtype)


def first(tensor):
    return ttnn.to_torch(ttnn.get_device_tensors(tensor)[0])


def assert_close(got, expected, dtype):
    torch.testing.assert_close(got.double(), expected, rtol=ERRORS[dtype], atol=ERRORS[dtype])


def columns_of(whole, mesh):
    """Cut as `torch.chunk` cuts them, with padding that must never be used."""
    count = mesh.get_num_devices()
    padded = functional.pad(whole, (0, -whole.shape[-1] % count), value=torch.nan)
    return ttnn.from_torch(padded, device=mesh, mesh_mapper=ttnn.ShardTensorToMesh(mesh, -1))


def product(backend, devices, x, weights, residual=None, gather=False, **options):
    with ttnn.create_mesh_device((1, devices), backend=backend) as mesh:
        by_outputs = {"device": mesh, "mesh_mapper": ttnn.ShardTensorToMesh(mesh, 0)}
        packed = invariant.pack(
            **{name: ttnn.from_torch(each, **by_outputs) for name, each in weights.items()}
        )
        added = None if residual is None else columns_of(residual, mesh)
        given = columns_of(x, mesh) if gather else ttnn.from_torch(x, device=mesh)
        y = invariant.linear(given, packed, residual=added, gather=gather, **options)
        joined = first(ttnn.all_gather(y, -1))
    assert not joined[:, packed.outputs :].any()
    return joined[:, : packed.outputs]


def test_linear(backend):
    @examples_for(backend, 30, 5)
    @given(st.data(), dtypes, dtypes | st.none(), st.sampled_from(list(ACTIVATIONS)))
    def check(data, dtype, weight_dtype, activation):
        torch.manual_seed(data.draw(st.integers(0, 99)))
        rows = data.draw(st.sampled_from([2, 7, 33, 300]))
        outputs, inputs = data.draw(st.integers(1, 300)), data.draw(st.integers(1, 600))
        names = data.draw(st.sampled_from(["", "bias", "gate", "bias gate gate_bias"])).split()
        x, residual = normal(rows, inputs, dtype=dtype), normal(rows, outputs, dtype=dtype)
        weights = {
            name: normal(outputs, dtype=dtype)
            if "bias" in name
            else normal(outputs, inputs, dtype=weight_dtype or dtype, scale=inputs**-0.5)
            for name in ["weight", *names]
        }
        wide = {name: each.double() for name, each in weights.items()}
        expected = functional.linear(x.double(), wide["weight"], wide.get("bias"))
        if "gate" in wide:
            gate = functional.linear(x.double(), wide["gate"], wide.get("gate_bias"))
            expected *= ACTIVATIONS[activation](gate)
        else:
            expected = ACTIVATIONS[activation](expected)

        options = {"activation": activation, "dtype": ttnn.float32}
        whole = product(backend, 1, x, weights, residual, **options)
        assert_close(whole, expected + residual, torch.float32)
        devices, row = data.draw(st.integers(2, 9)), data.draw(st.integers(0, rows - 1))
        alone = product(backend, devices, x[[row]], weights, residual[[row]], True, **options)
        assert torch.equal(alone[0], whole[row])
        rounded = product(backend, devices, x, weights, residual, activation=activation)
        assert torch.equal(rounded, whole.to(dtype))

    check()


@pytest.mark.parametrize(("dtype", "inputs"), [(torch.float32, 48), (torch.bfloat16, 100)], ids=str)
@pytest.mark.parametrize("term", ["bias", "residual"])
def test_a_term_is_added_last_to_a_short_sum(backend, dtype, inputs, term):
    x, weights = normal(300, inputs, dtype=dtype), {"weight": normal(64, inputs, dtype=dtype)}
    added = normal(1, 64, dtype=dtype)
    expected = product(backend, 1, x, weights, dtype=ttnn.float32)[:1] + added
    bias = {"bias": added[0]} if term == "bias" else {}
    for rows in (1, 5):
        residual = None if bias else added.expand(rows, -1)
        got = product(backend, 1, x[:rows], weights | bias, residual, dtype=ttnn.float32)
        assert torch.equal(got[:1], expected)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_a_large_product_has_the_same_bits_with_any_threads(backend, dtype):
    x, weights = normal(700, 1024, dtype=dtype), {"weight": normal(512, 1024, dtype=dtype)}
    before, options = torch.get_num_threads(), {"dtype": ttnn.float32}
    expected = product(backend, 1, x, weights, **options)
    try:
        for threads, rows in ((1, 700), (3, 100), (7, 20), (12, 700), (2, 1), (2, 3)):
            torch.set_num_threads(threads)
            got = product(backend, 2 + threads % 2, x[:rows], weights, gather=True, **options)
            assert torch.equal(got, expected[:rows])
    finally:
        torch.set_num_threads(before)


@pytest.mark.parametrize("dtype", ERRORS, ids=str)
@pytest.mark.parametrize("norm_dim", [None, 0], ids=["one_norm", "two_norms"])
@pytest.mark.parametrize("dim", [None, 0], ids=["replicated", "split"])
@pytest.mark.parametrize(("rows", "width"), [(6, 43), (1, 1100)])
def test_a_norm_within_the_product_has_the_bits_of_one_before_it(
    mesh, rows, width, dim, norm_dim, dtype
):
    def put(whole, dims):
        mapper = ttnn.ShardTensor2dMesh(mesh, (2, 4), dims)
        return ttnn.from_torch(whole, dtype, device=mesh, mesh_mapper=mapper)

    x = put(torch.randn(rows if dim is None else 2 * rows, width), (dim, None))
    factors = put(torch.randn(width if norm_dim is None else 2 * width), (norm_dim, None))
    packed = invariant.pack(put(torch.randn(8, width), (None, 0)))
    within = invariant.linear(x, packed, norm_weight=factors, epsilon=0.1)
    before = invariant.linear(invariant.rms_norm(x, factors, epsilon=0.1), packed)
    composer = ttnn.ConcatMeshToTensor(mesh, 0)
    assert torch.equal(within.to_torch(composer), before.to_torch(composer))


@pytest.mark.parametrize("topology", [None, ttnn.Topology.Ring], ids=str)
@pytest.mark.parametrize(("rows", "inputs", "dim"), [(1, 3, 0), (1, 1024, None), (5, 317, 0)])
def test_a_gather_within_the_product_is_one_before_it(mesh, rows, inputs, dim, topology):
    def put(*shape, dim):
        mapper = None if dim is None else ttnn.ShardTensorToMesh(mesh, dim)
        return ttnn.from_torch(torch.randn(shape), ttnn.bfloat16, device=mesh, mesh_mapper=mapper)

    x = columns_of(normal(rows, inputs, dtype=torch.bfloat16), mesh)
    whole, packed = ttnn.all_gather(x, -1)[:, :inputs], invariant.pack(put(32, inputs, dim=dim))
    composer = ttnn.ConcatMeshToTensor(mesh, 0)
    for norm in (None, put(inputs, dim=None), put(8 * inputs, dim=0)):
        within = invariant.linear(x, packed, norm_weight=norm, gather=True, topology=topology)
        before = invariant.linear(whole, packed, norm_weight=norm)
        assert torch.equal(within.to_torch(composer), before.to_torch(composer))
        assert within._replicated_axes() == before._replicated_axes()
        with capture(mesh) as trace:
            traced = invariant.linear(x, packed, norm_weight=norm, gather=True, topology=topology)
        ttnn.execute_trace(mesh, trace)
        assert torch.equal(traced.to_torch(composer), before.to_torch(composer))


def test_devices_with_inputs_of_their_own(mesh):
    x, weight = torch.randn(2, 3, 40), torch.randn(8, 40)

    def put(whole, dims):
        return ttnn.from_torch(
            whole, device=mesh, mesh_mapper=ttnn.ShardTensor2dMesh(mesh, (2, 4), dims)
        )

    y = invariant.linear(put(x, (0, None)), invariant.pack(put(weight, (None, 0))))
    assert y.tensor_topology().placements() == [ttnn.PlacementShard(0), ttnn.PlacementShard(2)]
    joined = ttnn.to_torch(y, mesh_composer=ttnn.ConcatMesh2dToTensor(mesh, (2, 4), (0, 2)))
    assert_close(joined, x.double() @ weight.double().T, torch.float32)


@pytest.mark.parametrize("dtype", ERRORS, ids=str)
def test_embedding(mesh, dtype):
    table, ids = normal(50, 37, dtype=dtype), torch.tensor([[49, 0, 17], [16, 7, 6]])
    table[0, 5] = -0.0
    mapper = ttnn.ShardTensorToMesh(mesh, 0)
    packed = invariant.pack(ttnn.from_torch(table, device=mesh, mesh_mapper=mapper))
    given = ttnn.from_torch(ids, device=mesh)
    own = invariant.embedding(given, packed)
    assert torch.equal(first(ttnn.all_reduce(own)), table[ids])
    assert not first(own)[0, 1, 5].signbit()
    with pytest.raises(ttnn.ArgumentError, match="id 50 is out of range"):
        invariant.embedding(ttnn.from_torch(ids + 1, device=mesh), packed)

    trace = ttnn.begin_trace_capture(mesh)
    invariant.embedding(given, packed)
    ttnn.end_trace_capture(mesh, trace)
    ttnn.execute_trace(mesh, trace)
    ttnn.copy_host_to_device_tensor(ttnn.from_torch(ids - 1), given)
    with pytest.raises(ttnn.ArgumentError, match=r"id -1 is out of range|outside the table"):
        ttnn.execute_trace(mesh, trace)


@pytest.mark.parametrize(("dtype", "width"), [*zip(ERRORS, (9001, 576, 13), strict=True)], ids=str)
def test_rms_norm_and_log_softmax(mesh, dtype, width):
    x, weight = normal(6, width, dtype=dtype, scale=4), normal(width, dtype=dtype)
    x[0], x[1, 2], x[2, 0] = 0, torch.nan, -torch.inf
    factors = ttnn.from_torch(weight, device=mesh)

    def both(rows):
        tensor = ttnn.from_torch(rows, device=mesh)
        normed = invariant.rms_norm(tensor, factors, epsilon=1e-5)
        return first(normed), first(invariant.log_softmax(tensor))

    normed, logs = both(x)
    expected = functional.rms_norm(x.double(), [width], weight.double(), 1e-5)
    assert_close(normed[[0, 3, 4, 5]], expected[[0, 3, 4, 5]], dtype)
    assert_close(logs[[0, 2, 3]], x[[0, 2, 3]].double().log_softmax(-1), torch.float32)
    assert normed[1].isnan().all()
    assert logs[1].isnan().all()
    assert all(map(torch.equal, both(x[5]), (normed[5], logs[5])))


@pytest.mark.parametrize(("dtype", "width"), [*zip(ERRORS, (40001, 576, 13), strict=True)], ids=str)
def test_argmax(mesh, dtype, width):
    x = normal(8, width, dtype=dtype)
    x[0, -1], x[1, 7:], x[2], x[3, :9] = 9, 9, -1, -torch.inf
    x[4, -2], x[5, 3], x[6] = torch.nan, torch.inf, -torch.inf
    expected = x.argmax(-1, keepdim=True)
    expected[4:7] = -1
    assert torch.equal(first(invariant.argmax(ttnn.from_torch(x, device=mesh))), expected)


def attended(backend, devices, sizes, sequences, passes, frequencies):
    """`sequences` are [tokens, heads of q, k and v, head_dim]. Each pass claims some counts."""
    heads = invariant.Heads(*sizes, devices)
    count, kv_count, dim = sizes
    done, results = [0] * len(sequences), [[] for _ in sequences]
    with ttnn.create_mesh_device((1, devices), backend=backend) as mesh:
        rope = None if frequencies is None else invariant.Rope(mesh, frequencies)
        options = {"sequences": len(sequences), "dtype": sequences[0].dtype, "rope": rope}
        cache = invariant.KVCache(mesh, heads, capacity=1, **options)
        own = [
            [
                *heads.queries(d),
                *(count + skip + k for skip in (0, kv_count) for k in heads.keys(d)),
            ]
            for d in range(devices)
        ]
        for counts in passes:
            rows = torch.cat(
                [each[at : at + n] for each, at, n in zip(sequences, done, counts, strict=True)]
            )
            done = [*map(sum, zip(done, counts, strict=True))]
            shards = [
                functional.pad(
                    rows[:, each].flatten(1),
                    (0, (max(map(len, own)) - len(each)) * dim),
                    value=torch.nan,
                )
                for each in own
            ]
            cache.reserve(max(done))
            cache.claim(counts)
            y = invariant.attention(ttnn.from_callback(shards.__getitem__, device=mesh), cache)
            joined = first(ttnn.all_gather(y, -1))
            assert not joined[:, count * dim :].any()
            for result, part in zip(results, joined[:, : count * dim].split(counts), strict=True):
                result.append(part)
    return [*map(torch.cat, results)]


def attention_in_torch(sequence, sizes, frequencies):
    count, kv_count, _ = sizes
    q, k, v = sequence.double().transpose(0, 1).split([count, kv_count, kv_count])
    if frequencies is not None:
        angles = torch.outer(torch.arange(len(sequence)), frequencies).double()
        turns = torch.polar(torch.ones_like(angles), angles)
        q, k = (torch.complex(*each.chunk(2, -1)) * turns for each in (q, k))
        q, k = (torch.cat([each.real, each.imag], -1) for each in (q, k))
    result = functional.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)
    return result.transpose(0, 1).flatten(1)


def test_attention(backend):
    @examples_for(backend, 30, 5)
    @given(st.data(), dtypes, st.sampled_from([64, 2, 20, 80]), st.booleans())
    def check(data, dtype, dim, is_plain):
        torch.manual_seed(data.draw(st.integers(0, 99)))
        kv_count = data.draw(st.integers(1, 3))
        sizes = kv_count * data.draw(st.integers(1, 4)), kv_count, dim
        lengths = [data.draw(st.integers(150, 200)), data.draw(st.integers(3, 70))]
        sequences = [normal(n, sizes[0] + 2 * kv_count, dim, dtype=dtype) for n in lengths]
        frequencies = None if is_plain else torch.rand(dim // 2)
        at_once = attended(backend, 1, sizes, sequences, [lengths], frequencies)
        for got, sequence in zip(at_once, sequences, strict=True):
            assert_close(got, attention_in_torch(sequence, sizes, frequencies), dtype)

        cut = data.draw(st.integers(1, 140))
        passes = [[cut, 0], [1, 1], [lengths[0] - cut - 3, lengths[1] - 2], [1, 1], [1, 0]]
        devices = data.draw(st.integers(2, 8))
        in_parts = attended(backend, devices, sizes, sequences, passes, frequencies)
        assert all(map(torch.equal, in_parts, at_once))

    check()


@pytest.mark.parametrize("dtype", [None, ttnn.float32, ttnn.float16], ids=str)
def test_a_product_in_a_trace_follows_its_input(mesh, dtype):
    def put(whole, dim=None):
        mapper = None if dim is None else ttnn.ShardTensorToMesh(mesh, dim)
        return ttnn.from_torch(whole, ttnn.bfloat16, device=mesh, mesh_mapper=mapper)

    weight = torch.randn(27, 40)
    weight[3, 0] = torch.nan
    packed, factors = invariant.pack(put(weight, 0)), put(torch.randn(40))

    def model(x):
        return [invariant.linear(x, packed, norm_weight=factors, activation="silu", dtype=dtype)]

    model(put(torch.randn(16, 40), 0))  # A GPU compiles its kernels before a capture.
    assert_replays(mesh, model, ttnn.bfloat16)


def test_a_capture_leaves_the_tokens_that_a_layer_has(backend):
    with ttnn.create_mesh_device((1, 1), backend=backend) as mesh:
        old, unused, new = (ttnn.from_torch(torch.randn(1, 48), device=mesh) for _ in range(3))

        def attend(is_captured):
            cache = invariant.KVCache(mesh, invariant.Heads(1, 1, 16, 1), sequences=1, capacity=2)
            cache.claim([1])
            invariant.attention(old, cache)
            if is_captured:
                with capture(mesh):
                    invariant.attention(unused, cache)
            cache.claim([1])
            return first(invariant.attention(new, cache))

        assert torch.equal(attend(False), attend(True))


def test_a_replay_must_fit_the_cache(backend):
    with ttnn.create_mesh_device((1, 1), backend=backend) as mesh:
        qkv = ttnn.from_torch(torch.randn(2, 48), device=mesh)
        heads = invariant.Heads(1, 1, 16, 1)
        traced, eager = (invariant.KVCache(mesh, heads, sequences=2, capacity=64) for _ in "ab")

        def claim(counts):
            ttnn.copy_host_to_device_tensor(ttnn.from_torch(torch.randn(2, 48)), qkv)
            traced.claim(counts)
            eager.claim(counts)
            return first(invariant.attention(qkv, eager))

        expected = claim([1, 1])
        trace = ttnn.begin_trace_capture(mesh)
        y = invariant.attention(qkv, traced)
        ttnn.end_trace_capture(mesh, trace)
        with pytest.raises(ttnn.ArgumentError, match="layer 0 lacks"):  # A capture writes nothing.
            traced.claim([1, 1])
        ttnn.execute_trace(mesh, trace)
        assert torch.equal(first(y), expected)

        for counts, capacity, message in (([2, 0], 64, "does not fit"), ([1, 1], 128, "has grown")):
            expected = claim(counts)
            traced.reserve(capacity)
            with pytest.raises(ttnn.ArgumentError, match=message):
                ttnn.execute_trace(mesh, trace)
            assert torch.equal(first(invariant.attention(qkv, traced)), expected)


def test_bad_input_is_refused(mesh):
    def ones(*shape, dtype=ttnn.float32, dim=None):
        mapper = None if dim is None else ttnn.ShardTensorToMesh(mesh, dim)
        return ttnn.from_torch(torch.ones(shape), dtype, device=mesh, mesh_mapper=mapper)

    packed, replicas = invariant.pack(ones(16, 4, dim=0)), invariant.pack(ones(2, 4))
    cache = invariant.KVCache(mesh, invariant.Heads(8, 8, 2, 8), sequences=2, capacity=64)
    blocks = ones(1, 4, dtype=ttnn.bfloat8_b)
    refusals = {
        "together must have 4": lambda: invariant.linear(ones(1, 0), packed, gather=True),
        "joins only the last": lambda: invariant.linear(ones(8, 4, dim=0), packed, gather=True),
        "topology is": lambda: invariant.linear(ones(1, 4), packed, topology="a"),
        "have some elements": lambda: invariant.argmax(ones(2, 0)),
        "the same inputs": lambda: invariant.pack(ones(2, 9, dim=1)),
        "has dtype torch.int32": lambda: invariant.pack(ones(2, 4, dtype=ttnn.int32)),
        "one element for each output": lambda: invariant.pack(ones(2, 4), bias=ones(4)),
        "the weight's shapes": lambda: invariant.pack(ones(2, 4), gate=ones(3, 4)),
        "must have 4 elements": lambda: invariant.linear(ones(1, 5), packed),
        "the result's shape": lambda: invariant.linear(ones(1, 4), packed, residual=ones(1, 3)),
        "activation is 'tanh'": lambda: invariant.linear(ones(1, 4), packed, activation="tanh"),
        "a gate or replicas": lambda: invariant.embedding(ones(1, dtype=ttnn.int32), replicas),
        "one dim of 4 elements": lambda: invariant.rms_norm(ones(1, 4), ones(3)),
        "use float32": lambda: invariant.log_softmax(ones(4, dtype=ttnn.float64)),
        "at most 4194304": lambda: invariant.log_softmax(ones(2**22 + 1, dtype=ttnn.bfloat16)),
        "linear: the input is bfloat8_b": lambda: invariant.linear(blocks, packed),
        "norm: the input is bfloat8_b": lambda: invariant.rms_norm(blocks, ones(4)),
        "dtype is .*BFLOAT4_B": lambda: invariant.linear(ones(1, 4), packed, dtype=ttnn.bfloat4_b),
        "dtype is .*INT32": lambda: invariant.linear(ones(1, 4), packed, dtype=ttnn.int32),
        "on the host": lambda: invariant.linear(ttnn.from_torch(torch.ones(1, 4)), packed),
        "scale is nan": lambda: invariant.Rope(mesh, torch.ones(1), torch.nan),
        "not a multiple of 2": lambda: invariant.Heads(3, 2, 8, 1),
        "no tokens are claimed": lambda: invariant.attention(ones(1, 6), cache),
        "call reserve first": lambda: cache.claim([1, 65]),
        "count is -1": lambda: cache.claim([2, -1]),
        r"the shape \[3, 6\]": lambda: (
            cache.claim([1, 2]),
            invariant.attention(ones(2, 6), cache),
        ),
        "scale is 'a'": lambda: invariant.attention(ones(3, 6), cache, scale="a"),
        "layer 0 lacks the tokens": lambda: cache.claim([1, 1]),
    }
    for message, call in refusals.items():
        with pytest.raises(ttnn.ArgumentError, match=message):
            call()
    assert cache.lengths == [1, 2]


@pytest.mark.other_isa
@pytest.mark.parametrize(
    "isa", sorted({*_core.available_invariant_isas()} - {_core.invariant_isa()})
)
def test_with_another_instruction_set(isa):
    pytest_there = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", __file__]
    done = subprocess.run(
        [*pytest_there, "-m", "not gpu and not other_isa"],
        env=os.environ | {"TTNN_CCL_ISA": isa, "TTNN_CCL_TEST_SHARD": "0/1"},
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stdout
