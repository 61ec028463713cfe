"""A user of transformers, which chooses gloo by name. Each job saves its results in a folder.

Importing transformers is slow, so this imports it once, and forks two ranks for each job.
"""

import multiprocessing
import os
import sys
from pathlib import Path

import torch
import torch.distributed as dist
from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainingArguments

TOKENS = torch.arange(96).mul(7).remainder(31).view(12, 8)


def generate(folder):
    model = LlamaForCausalLM.from_pretrained(folder / "model", tp_plan="auto")
    weight = model.model.layers[0].mlp.up_proj.weight
    assert len(weight.to_local() if hasattr(weight, "to_local") else weight) == 16, "not sharded"
    with torch.no_grad():
        logits = model(TOKENS[:1]).logits
    return [logits, model.generate(TOKENS[:1], max_new_tokens=4, do_sample=False)]


def train(folder):
    model = LlamaForCausalLM.from_pretrained(folder / "model")
    before = model.lm_head.weight.clone()
    arguments = TrainingArguments(
        folder / "trained",
        use_cpu=True,
        max_steps=3,
        per_device_train_batch_size=2,
        learning_rate=0.01,
        save_strategy="no",
        report_to=[],
    )
    rows = [{"input_ids": row, "labels": row} for row in TOKENS]
    loss = Trainer(model, arguments, train_dataset=rows).train().training_loss
    assert not torch.equal(model.lm_head.weight, before)
    return [torch.tensor(loss), *model.state_dict().values()]


def _rank(job, folder, rank, port):
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), MASTER_PORT=port)
    results = job(folder)
    backend = dist.group.WORLD._get_backend(torch.device("cpu"))
    report = backend.name(), backend._get_sequence_number_for_group(), results
    torch.save(report, folder / f"{job.__name__}-{rank}.pt")
    dist.barrier()
    dist.destroy_process_group()


def main(folder, *ports):
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_attention_heads": 2}
    config = LlamaConfig(vocab_size=32, num_hidden_layers=1, eos_token_id=None, **sizes)
    LlamaForCausalLM(config).save_pretrained(folder / "model")
    fork = multiprocessing.get_context("fork")
    for job, port in zip([generate, train], ports, strict=True):
        ranks = [
            fork.Process(target=_rank, args=(job, folder, rank, port), daemon=True)
            for rank in range(2)
        ]
        for rank in ranks:
            rank.start()
        for rank in ranks:
            rank.join(60)


if __name__ == "__main__":
    main(Path(sys.argv[1]), *sys.argv[2:])
