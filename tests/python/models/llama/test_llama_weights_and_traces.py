"""Weights in a dtype of their own, and decoding from a trace."""

import copy
import json

import pytest
import torch
from checkpoints import greedy, last_logits, random_prompts

import ttnn_ccl as ttnn
from ttnn_ccl._cli import main
from ttnn_ccl._mesh.recording import traces
from ttnn_ccl.models import llama
from ttnn_ccl.models.llama import _passes

PROMPTS = random_prompts(6, 3)


@pytest.fixture
def replays(monkeypatch):
    """The id of each trace that is executed."""
    ids, execute = [], ttnn.execute_trace

    def counted(mesh, trace_id, **options):
        ids.append(trace_id)
        execute(mesh, trace_id, **options)

    monkeypatch.setattr(ttnn, "execute_trace", counted)
    return ids


@pytest.mark.parametrize("dtype", [ttnn.bfloat16, ttnn.bfloat8_b, ttnn.bfloat4_b], ids=str)
def test_the_projections_and_the_head_are_rounded(backend, tiny, dtype):
    reference = copy.deepcopy(tiny[1])
    for module in reference.modules():
        if isinstance(module, torch.nn.Linear):
            module.weight.data = ttnn.to_torch(ttnn.from_torch(module.weight, dtype), torch.float32)
    with ttnn.create_mesh_device((1, 1), backend=backend) as mesh:
        logits = llama.next_logits(llama.Llama(tiny[0], mesh, weight_dtype=dtype), PROMPTS)
    torch.testing.assert_close(logits, last_logits(reference, PROMPTS), rtol=0, atol=1e-4)


def test_sharded_block_floats_stay_close(mesh, tiny):
    model = llama.Llama(tiny[0], mesh, dtype=ttnn.bfloat16, weight_dtype=ttnn.bfloat8_b)
    exact = last_logits(tiny[1], PROMPTS)
    assert (llama.next_logits(model, PROMPTS) - exact).norm() < 0.1 * exact.norm()


def test_only_weights_may_be_block_floats(mesh, tiny):
    with pytest.raises(ttnn.ArgumentError, match=r"llama: dtype is DataType\.BFLOAT8_B"):
        llama.Llama(tiny[0], mesh, dtype=ttnn.bfloat8_b)
    with pytest.raises(ttnn.ArgumentError, match=r"weight_dtype is DataType\.INT8"):
        llama.Llama(tiny[0], mesh, weight_dtype=ttnn.int8)


@pytest.mark.parametrize("topology", [None, ttnn.Topology.Ring])
@pytest.mark.usefixtures("runs_ahead")
def test_traced_tokens_equal_transformers_while_the_cache_grows(
    mesh, tiny, monkeypatch, replays, topology
):
    monkeypatch.setattr(_passes, "_LEAST_STEPS", 4)
    model = llama.Llama(tiny[0], mesh, topology=topology, trace=True)
    assert llama.generate(model, PROMPTS, 70) == [greedy(tiny[1], each, 70) for each in PROMPTS]
    # The cache has room for 64 tokens, and then for 128. The first step with each is not traced.
    assert [replays.count(each) for each in sorted(set(replays))] == [57, 10]
    assert traces.keys().isdisjoint(replays)


@pytest.mark.parametrize(
    ("batch", "tokens", "pays"), [(8, 25, True), (9, 25, False), (8, 24, False)]
)
def test_the_default_is_a_trace_where_it_pays(mesh, tiny, replays, batch, tokens, pays):
    def generate(trace):
        model = llama.Llama(tiny[0], mesh, dtype=ttnn.bfloat16, trace=trace)
        return llama.generate(model, (PROMPTS * batch)[:batch], tokens, stop_ids=())

    assert generate(None) == generate(False)
    assert len(replays) == (tokens - 2 if pays or mesh.backend == "cuda" else 0)


@pytest.mark.parametrize("has_ended", [False, True])
def test_an_interrupted_capture_is_released(mesh, tiny, monkeypatch, has_ended):
    end, before = ttnn.end_trace_capture, set(traces)

    def interrupted(*arguments):
        if has_ended:
            end(*arguments)
        raise KeyboardInterrupt

    monkeypatch.setattr(ttnn, "end_trace_capture", interrupted)
    with pytest.raises(KeyboardInterrupt):
        llama.generate(llama.Llama(tiny[0], mesh, trace=True), PROMPTS, 6, stop_ids=())
    assert set(traces) == before


@pytest.mark.usefixtures("runs_ahead")
def test_streams_interleave_and_release_their_traces_when_dropped(mesh, tiny, replays):
    model = llama.Llama(tiny[0], mesh, trace=True)
    streams = [llama.stream(model, [prompt], 50) for prompt in PROMPTS]
    steps = [tuple(next(stream)[0] for stream in streams) for _ in range(6)]
    assert steps == list(zip(*(greedy(tiny[1], each, 6) for each in PROMPTS), strict=True))
    assert len(traces.keys() & replays) == 2
    assert len(replays) == 2 * 5  # Each has begun the step after its sixth token.
    streams.clear()
    assert traces.keys().isdisjoint(replays)


def test_the_flags(backend, tiny, capsys, replays):
    flags = ["--backend", backend, "--mesh", "1x2", "--prompt", "hello", "--max-new-tokens", "8"]
    flags += ["--weight-dtype", "bfloat4_b", "--trace", "--json"]
    assert main(["llama", "--model", str(tiny[0]), *flags]) == 0
    assert replays
    prompt = llama.Tokenizer(tiny[0]).encode("hello")
    with ttnn.create_mesh_device((1, 2), backend=backend) as mesh:
        model = llama.Llama(tiny[0], mesh, weight_dtype=ttnn.bfloat4_b, trace=False)
        [expected] = llama.generate(model, [prompt], 8)
    assert (
        json.loads(capsys.readouterr().out)["token_ids"] == expected != greedy(tiny[1], prompt, 8)
    )
