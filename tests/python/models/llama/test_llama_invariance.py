"""A sequence's logits have the same bits however it is served."""

import json

import pytest
import torch
from checkpoints import random_prompts, write_checkpoint
from hypothesis import given
from hypothesis import strategies as st
from targets import examples_for
from transformers import AutoTokenizer

import ttnn_ccl as ttnn
from ttnn_ccl._cli import main
from ttnn_ccl.models import llama
from ttnn_ccl.models.llama import _generate, _passes

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@st.composite
def configs(draw):
    kv_heads = draw(st.integers(1, 3))
    heads = kv_heads * draw(st.integers(1, 3))
    return {
        "vocab_size": draw(st.integers(20, 400)),
        "hidden_size": heads * draw(st.integers(3, 24)),
        "intermediate_size": draw(st.integers(5, 200)),
        "num_attention_heads": heads,
        "num_key_value_heads": kv_heads,
        "head_dim": draw(st.sampled_from([64, 6, 20, 32])),
        "hidden_act": draw(st.sampled_from(["silu", "gelu", "gelu_new"])),
        **{
            name: draw(st.booleans())
            for name in ("attention_bias", "mlp_bias", "tie_word_embeddings")
        },
    }


def decoded(model, prompts, count, sampling):
    """The tokens, [batch, count], and all their logits."""
    steps = _generate.steps_of(model, prompts, count, sampling, ())
    tokens, logits = zip(
        *((step.tokens, _passes.replica(step.logits).to_torch()) for step in steps), strict=True
    )
    return torch.tensor(tokens).T, torch.stack(logits, 1)


@pytest.mark.parametrize("dtype", [ttnn.bfloat16, ttnn.float32], ids=str)
def test_on_any_mesh_and_in_any_batch(backend, tmp_path, monkeypatch, dtype):
    @examples_for(backend, 12, 2)
    @given(configs(), st.data())
    def check(config, data):
        write_checkpoint(tmp_path, **config)
        lengths = data.draw(st.lists(st.integers(1, 150), min_size=2, max_size=5))
        prompts = random_prompts(*lengths, vocab=config["vocab_size"])
        own = data.draw(st.integers(0, len(prompts) - 1))
        sampling = llama.Sampling(top_p=data.draw(st.sampled_from([1.0, 0.9])), seed=3)
        with ttnn.create_mesh_device((1, 1), backend=backend) as mesh:
            model = llama.Llama(tmp_path, mesh, dtype=dtype, trace=False)
            (tokens,), (logits,) = decoded(model, [prompts[own]], 6, sampling)

        shape = data.draw(st.sampled_from([(1, 3), (1, 2), (1, 5), (2, 4), (7,), (3, 4)]))
        options = {name: not data.draw(st.booleans()) for name in ("fused", "trace")}
        options["topology"] = data.draw(st.sampled_from([None, ttnn.Topology.Ring]))
        with (
            ttnn.create_mesh_device(shape, backend=backend) as mesh,
            monkeypatch.context() as patch,
        ):
            patch.setitem(_passes._PASS_TOKENS, backend, data.draw(st.sampled_from([512, 37])))
            model = llama.Llama(tmp_path, mesh, dtype=dtype, **options)
            in_batch = decoded(model, prompts, 6, sampling)
            as_prompts = [prompts[own] + tokens[:count].tolist() for count in range(6)]
            assert torch.equal(llama.next_logits(model, as_prompts), logits)
        assert torch.equal(in_batch[0][own], tokens)
        assert torch.equal(in_batch[1][own], logits)

    check()


def test_scores_are_the_decoded_log_probabilities(mesh, tiny, monkeypatch):
    monkeypatch.setattr(_generate, "_MOST_LOGITS", 8 * 301 * 7)
    monkeypatch.setitem(_passes._PASS_TOKENS, mesh.backend, 16)
    model, prompts = llama.Llama(tiny[0], mesh), random_prompts(9, 1, 20)
    options = {"sampling": llama.Sampling(temperature=2, seed=0)}
    stop = llama.generate(model, prompts, 8, **options)[0][3]
    tokens, logprobs = llama.generate(
        model, prompts, 8, stop_ids=[stop], return_logprobs=True, **options
    )
    assert len(tokens[0]) == 4
    sequences = [prompt + new for prompt, new in zip(prompts, tokens, strict=True)]
    *scores, nothing = llama.score(model, [*sequences, [5]])
    assert (nothing.shape, nothing.dtype) == ((0,), torch.float32)
    for sequence, prompt, scored, own in zip(sequences, prompts, scores, logprobs, strict=True):
        assert torch.equal(scored[len(prompt) - 1 :], own)
        logs = tiny[1](torch.tensor([sequence])).logits[0].log_softmax(-1)
        expected = logs[range(len(sequence) - 1), sequence[1:]]
        torch.testing.assert_close(scored, expected.detach(), rtol=0, atol=1e-4)
    assert llama.score(model, [[5]])[0].shape == (0,)


def test_real_weights_for_200_tokens():
    try:
        prompt = AutoTokenizer.from_pretrained(SMOL).encode("Once upon a time")
    except OSError:
        pytest.skip(f"{SMOL} is not cached and cannot be downloaded")
    options = {"sampling": llama.Sampling(seed=1), "stop_ids": (), "return_logprobs": True}
    with ttnn.create_mesh_device((1, 1), backend="cpu") as mesh:
        model = llama.Llama(SMOL, mesh, dtype=ttnn.bfloat16)
        (tokens,), (logprobs,) = llama.generate(model, [prompt], 200, **options)
    with ttnn.create_mesh_device((1, 7), backend="cpu") as mesh:
        model = llama.Llama(SMOL, mesh, dtype=ttnn.bfloat16)
        (_, again), (_, more) = llama.generate(model, [[1, 2], prompt], 200, **options)
        (scores,) = llama.score(model, [prompt + tokens])
    assert again == tokens
    assert torch.equal(more, logprobs)
    assert torch.equal(scores[-200:], logprobs)


def test_the_command_compares_meshes(tiny, backend, capsys):
    def hashes(*flags):
        common = ["--model", str(tiny[0]), "--backend", backend, "--max-new-tokens", "5", "--json"]
        assert main(["llama", *common, "--compare", "1x1,1x3,2x4", *flags]) == 0
        rows = json.loads(capsys.readouterr().out)["meshes"]
        assert [(row["mesh"], row["tokens"]) for row in rows] == [
            ("1x1", 5),
            ("1x3", 5),
            ("2x4", 5),
        ]
        return {row["logits_hash"] for row in rows}

    one, other = hashes("--prompt", "a"), hashes("--prompt", "b", "--top-k", "9")
    assert len(one) == len(other) == 1
    assert one != other


def test_the_benchmark_times_each_workload(tiny, capsys, monkeypatch):
    monkeypatch.setitem(ttnn._bench.memory.BEYOND_CACHE_BYTES, "cpu", 1 << 20)
    flags = ["--backend", "cpu", "--mesh", "1,2", "--batch", "2", "--prompt-tokens", "9"]
    assert main(["bench", "llama", "--model", str(tiny[0]), "--peers", "eager", *flags]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert [line.split()[-5] for line in lines if line.endswith("x")] == ["1x1", "1x2"] * 2
    assert main(["bench", "--json", "llama"]) == 1
