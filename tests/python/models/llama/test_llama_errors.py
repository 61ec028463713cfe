import importlib
import json
import re
import sys

import numpy as np
import pytest
import torch
from checkpoints import write_checkpoint
from huggingface_hub.errors import LocalEntryNotFoundError
from safetensors.torch import load, save_file

import ttnn_ccl as ttnn
from ttnn_ccl.models import llama

UP = "model.layers.1.mlp.up_proj.weight"


def refusal(message):
    return pytest.raises(ttnn.Error, match=re.escape(message))


@pytest.fixture
def mesh():
    with ttnn.create_mesh_device((1, 3), backend="cpu") as opened:
        yield opened


@pytest.fixture
def downloads(monkeypatch, folder):
    """Stands in for a hub that has `folder` as some/model, and lists the files taken from it."""
    taken = []

    def download(name, file):
        if name != "some/model" or not (folder / file).exists():
            raise LocalEntryNotFoundError(file)
        taken.append(file)
        return folder / file

    monkeypatch.setattr("ttnn_ccl.models.llama._files.hf_hub_download", download)
    return taken


def change_config(folder, changes):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def change_tensor(folder, value):
    path = folder / "model.safetensors"
    tensors = load(path.read_bytes()) | {UP: value}
    save_file({name: each for name, each in tensors.items() if each is not None}, path)


@pytest.mark.parametrize(
    ("option", "first"),
    [("attention_bias", "self_attn.k_proj.bias"), ("mlp_bias", "mlp.down_proj.bias")],
)
def test_biases_that_the_config_does_not_mention(mesh, tmp_path, option, first):
    write_checkpoint(tmp_path, **{option: True})
    change_config(tmp_path, {option: False})
    with refusal(f"config.json has no use for tensor model.layers.0.{first}"):
        llama.Llama(tmp_path, mesh)


def test_a_stored_tied_head_and_rotary_buffers_change_nothing(mesh, tmp_path):
    write_checkpoint(tmp_path, tie_word_embeddings=True)
    expected = llama.next_logits(llama.Llama(tmp_path, mesh), [[1, 2, 3]])
    tensors = load((tmp_path / "model.safetensors").read_bytes())
    tensors["lm_head.weight"] = tensors["model.embed_tokens.weight"].clone()
    tensors["model.layers.0.self_attn.rotary_emb.inv_freq"] = torch.ones(4)
    save_file(tensors, tmp_path / "model.safetensors")
    assert torch.equal(llama.next_logits(llama.Llama(tmp_path, mesh), [[1, 2, 3]]), expected)


@pytest.mark.parametrize("name", ["/no/such/folder", ""])
def test_missing_folder(mesh, name):
    with refusal(f"cannot load {name!r}: no such folder"):
        llama.Llama(name, mesh)


def test_missing_hub_model(mesh, downloads):
    with refusal("cannot load 'other/model': no such folder, and the hub"):
        llama.Llama("other/model", mesh)


def test_only_needed_files_are_downloaded(mesh, folder, downloads):
    llama.Llama("some/model", mesh)
    assert set(downloads) == {"config.json", "generation_config.json", "model.safetensors"}
    downloads.clear()
    change_config(folder, {"model_type": "gpt2"})
    with refusal("it is not a Llama: model_type is 'gpt2'"):
        llama.Llama("some/model", mesh)
    assert set(downloads) == {"config.json"}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"quantization_config": {"bits": 4}}, "it is quantised"),
        ({"hidden_act": "mish"}, "hidden_act is 'mish'"),
        ({"rope_scaling": {"rope_type": "spiral"}}, "rope_type is 'spiral'"),
        ({"num_key_value_heads": 4}, "6 heads are not a multiple of 4 KV heads"),
        ({"intermediate_size": 0}, "intermediate_size is 0"),
        ({"hidden_size": "wide"}, "hidden_size"),
        ({"attention_bias": True}, "q_proj.bias is missing"),
        ({"num_hidden_layers": 1}, "no use for tensor model.layers.1.input_layernorm.weight, nor"),
        ({"rms_norm_eps": float("nan")}, "in config.json, rms_norm_eps is nan"),
        ({"rms_norm_eps": float("inf")}, "in config.json, rms_norm_eps is inf"),
        ({"rope_theta": 0.0}, "in config.json, the rope parameters"),
    ],
)
def test_bad_config(mesh, folder, changes, message):
    change_config(folder, changes)
    with refusal(message):
        llama.Llama(folder, mesh)


@pytest.mark.parametrize("eos", ["2", 2.0, [1, "2"], True])
def test_an_end_of_sequence_id_must_be_an_integer(mesh, folder, eos):
    (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": eos}))
    with refusal(f"in generation_config.json, eos_token_id is {eos!r}"):
        llama.Llama(folder, mesh)


def test_a_config_with_a_comment(mesh, folder):
    (folder / "config.json").write_text("// Mine.\n" + (folder / "config.json").read_text())
    with refusal("config.json is not valid JSON"):
        llama.Llama(folder, mesh)


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (None, "is missing"),
        (torch.ones(51, 48), "has shape [51, 48]; config.json implies [50, 48]"),
        (torch.ones(50, 48, dtype=torch.int8), "has dtype I8"),
    ],
)
def test_bad_tensor(mesh, folder, value, message):
    change_tensor(folder, value)
    with refusal(f"tensor {UP} {message}"):
        llama.Llama(folder, mesh)


def test_weights_that_give_nan(mesh, folder):
    change_tensor(folder, torch.full((50, 48), torch.nan))
    with refusal("the logits are not finite"):
        llama.generate(llama.Llama(folder, mesh), [[1]], 1)


def poison_embedding(folder, tokens):
    tensors = load((folder / "model.safetensors").read_bytes())
    tensors["model.embed_tokens.weight"][tokens] = torch.inf
    save_file(tensors, folder / "model.safetensors")


@pytest.mark.usefixtures("runs_ahead")
def test_a_finished_sequence_cannot_fail_the_batch(mesh, folder):
    prompts = [[1], [2, 3]]
    (stop, *_), other = llama.generate(llama.Llama(folder, mesh), prompts, 6, stop_ids=())
    poison_embedding(folder, [0, stop])
    model = llama.Llama(folder, mesh, trace=True)
    assert llama.generate(model, prompts, 6, stop_ids=[stop]) == [[stop], other]


@pytest.mark.usefixtures("runs_ahead")
def test_a_stream_yields_every_token_before_logits_that_are_not_finite(mesh, folder):
    (tokens,) = llama.generate(llama.Llama(folder, mesh), [[2, 3]], 12, stop_ids=())
    late = next(at for at in range(4, 12) if tokens[at] not in [2, 3, *tokens[:at]])
    poison_embedding(folder, [tokens[late]])
    steps = llama.stream(llama.Llama(folder, mesh, trace=True), [[2, 3]], 20, stop_ids=())
    assert [next(steps)[0] for _ in range(late + 1)] == tokens[: late + 1]
    with refusal("the logits are not finite"):
        next(steps)


def test_arguments_of_other_types(mesh, tiny):
    model, ids = llama.Llama(tiny[0], mesh), [5, 17, 3]
    for dtype in (np.uint8, np.uint16, np.uint64):
        narrow = list(np.array(ids, dtype))
        assert torch.equal(*llama.score(model, [narrow]), *llama.score(model, [ids]))
    with refusal("stop_ids is 2"):
        llama.generate(model, [ids], 1, stop_ids=2)
    with refusal("sampling is 0.7"):
        llama.generate(model, [ids], 1, sampling=0.7)


@pytest.mark.parametrize("file", ["config.json", "model.safetensors"])
def test_cut_off_or_missing_file(mesh, folder, file):
    (folder / file).write_bytes((folder / file).read_bytes()[:-9])
    with pytest.raises(ttnn.Error, match=f"{file} is .* cut off"):
        llama.Llama(folder, mesh)
    (folder / file).unlink()
    with pytest.raises(ttnn.Error, match=f"(no|neither) {file}"):
        llama.Llama(folder, mesh)


def test_one_of_several_files_is_missing(mesh, tmp_path):
    write_checkpoint(tmp_path, max_shard_size="40KB")
    (lost := max(tmp_path.glob("*.safetensors"))).unlink()
    with refusal(f"{lost.name} is missing"):
        llama.Llama(tmp_path, mesh)


@pytest.mark.parametrize(
    ("prompts", "count", "message"),
    [
        ([], 1, "prompts is []"),
        ([[1], []], 1, "prompt 1 is empty"),
        ([1, 2], 1, "a list of lists of token ids"),
        ([[301]], 1, "a token of prompt 0 is 301; use 0 to 300"),
        ([[1]], 0, "max_new_tokens is 0"),
        ([[1] * 500], 13, "500 tokens, and 13 new ones go beyond the context"),
    ],
)
def test_bad_request(mesh, tiny, prompts, count, message):
    model = llama.Llama(tiny[0], mesh)
    with refusal(message):
        llama.stream(model, prompts, count)
    assert len(llama.generate(model, [[1] * 510], 2)[0]) == 2


@pytest.mark.parametrize(
    ("name", "value"), [("temperature", -1), ("top_k", 0), ("top_p", 1.5), ("seed", -1)]
)
def test_bad_sampling(name, value):
    with refusal(f"{name} is {value}"):
        llama.Sampling(**{name: value})


def test_bad_dtype(mesh, tiny):
    with refusal("dtype is DataType.INT8"):
        llama.Llama(tiny[0], mesh, dtype=ttnn.int8)


def test_tokenizer_refusals(folder):
    tokenizer = llama.Tokenizer(folder)
    with refusal("the prompt is empty"):
        tokenizer.encode("")
    with refusal("not valid UTF-8"):
        tokenizer.encode("\udcff")
    with refusal("no chat template"):
        tokenizer.encode("hi", chat=True)
    (folder / "tokenizer.json").write_text("{")
    with refusal("its tokenizer is unreadable"):
        llama.Tokenizer(folder)
    (folder / "tokenizer.json").unlink()
    with refusal("it has no tokenizer"):
        llama.Tokenizer(folder)


def test_missing_extra(monkeypatch):
    for name in [name for name in sys.modules if name.startswith(llama.__name__)]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "transformers", None)
    with refusal("pip install 'ttnn_ccl[llama]'"):
        importlib.import_module(llama.__name__)
