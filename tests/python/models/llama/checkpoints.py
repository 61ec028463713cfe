"""Seeded random checkpoints, and what transformers makes of them."""

import json

import torch
from tokenizers import Tokenizer, decoders, models, normalizers
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

# No size divides by 2, 3 and 8 alike.
TINY = {
    "vocab_size": 301,
    "hidden_size": 48,
    "intermediate_size": 50,
    "num_hidden_layers": 2,
    "num_attention_heads": 6,
    "num_key_value_heads": 2,
    "max_position_embeddings": 512,
    "eos_token_id": None,
}


def write_checkpoint(folder, base=TINY, *, max_shard_size="5GB", **changes):
    """Saves a model with its config.json in the form given, and returns it."""
    config = {"model_type": "llama", **base, **changes}
    model = LlamaForCausalLM(LlamaConfig.from_dict(json.loads(json.dumps(config)))).eval()
    # transformers' own start has zero biases, equal norms and nearly uniform attention.
    torch.manual_seed(0)
    for name, parameter in model.named_parameters():
        if parameter.ndim == 1:
            parameter.data.normal_(1.0 if "norm" in name else 0.0, 0.2)
        else:
            gain = 3.5 if "q_proj" in name else 1.0
            parameter.data.normal_(0.0, gain * parameter.shape[1] ** -0.5)
    model.save_pretrained(folder, max_shard_size=max_shard_size)
    (folder / "config.json").write_text(json.dumps(config))
    return model


def write_tokenizer(folder, chat_template=None):
    """Like Llama 2's, it drops a leading space and spells rare characters in bytes."""
    pieces = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]
    pieces += "▁abcdefghijklmnopqrstuvwxyz0123456789.,:!?"
    vocabulary = {piece: index for index, piece in enumerate(pieces)}
    tokenizer = Tokenizer(models.BPE(vocabulary, [], byte_fallback=True))
    tokenizer.normalizer = normalizers.Sequence(
        [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
    )
    tokenizer.decoder = decoders.Sequence(
        [
            decoders.Replace("▁", " "),
            decoders.ByteFallback(),
            decoders.Fuse(),
            decoders.Strip(" ", 1),
        ]
    )
    PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, bos_token="<s>", eos_token="</s>", chat_template=chat_template
    ).save_pretrained(folder)


def greedy(model, prompt, count):
    ids = torch.tensor([prompt])
    output = model.generate(
        ids, attention_mask=torch.ones_like(ids), max_new_tokens=count, do_sample=False
    )
    return output[0, len(prompt) :].tolist()


@torch.no_grad()
def last_logits(model, prompts):
    return torch.stack([model(torch.tensor([prompt])).logits[0, -1] for prompt in prompts])


def random_prompts(*lengths, vocab=TINY["vocab_size"]):
    generator = torch.Generator().manual_seed(1)
    return [torch.randint(vocab, (length,), generator=generator).tolist() for length in lengths]
