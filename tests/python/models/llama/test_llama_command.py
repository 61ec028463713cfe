import json

import pytest
from checkpoints import greedy, write_tokenizer

from ttnn_ccl._cli import main
from ttnn_ccl.models import llama


@pytest.fixture
def run(folder, backend, capsys):
    def run(*flags, code=0):
        capsys.readouterr()
        common = ["--model", str(folder), "--backend", backend, "--max-new-tokens", "6"]
        assert main(["llama", *common, *flags]) == code
        return capsys.readouterr()

    return run


def test_json_has_the_new_tokens_of_greedy_decoding(run, tiny):
    flags = ["--mesh", "2x4", "--dtype", "float32", "--topology", "ring", "--prompt", "hello"]
    report = json.loads(run(*flags, "--json").out)
    assert list(report) == ["token_ids", "text", "tokens_per_second"]
    assert report["token_ids"] == greedy(tiny[1], llama.Tokenizer(tiny[0]).encode("hello"), 6)
    assert report["tokens_per_second"] > 0

    plain = run(*flags)
    assert plain.out == f"hello{report['text']}\n"
    assert "6 tokens at" in plain.err


def test_several_prompts_give_lists(run):
    alone = [json.loads(run("--prompt", text, "--json").out) for text in ("a", "b c d")]
    both = json.loads(run("--prompt", "a", "--prompt", "b c d", "--json").out)
    for key in ("token_ids", "text"):
        assert both[key] == [each[key] for each in alone]
    first, second = both["text"]
    assert run("--prompt", "a", "--prompt", "b c d").out == f"a{first}\n\nb c d{second}\n"


def test_chat_prints_only_the_answer(run, folder):
    write_tokenizer(folder, "q: {{ messages[0].content }} a:")
    answer = run("--prompt", "why?", "--chat").out
    assert run("--prompt", "q: why? a:").out == f"q: why? a:{answer}"


def test_sampling_follows_the_seed(run):
    def draw(seed):
        return json.loads(run("--top-p", "0.9", "--seed", seed, "--json").out)["token_ids"]

    assert draw("1") == draw("1") != draw("2")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--model", "/no/such/folder"], "no such folder"),
        (["--prompt", ""], "the prompt is empty"),
        (["--max-new-tokens", "512"], "beyond the context"),
        (["--temperature", "nan"], "temperature is nan"),
    ],
)
def test_an_error_is_one_line_and_prints_nothing_else(run, flags, message):
    output = run(*flags, code=1)
    assert output.out == ""
    [line] = output.err.splitlines()
    assert message in line
