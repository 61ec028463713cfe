"""Generating tokens, and scoring them."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import closing
from numbers import Integral
from typing import Literal, NamedTuple, overload

import torch

import ttnn_ccl as ttnn
from ttnn_ccl import invariant

from ._model import Llama
from ._passes import Decoder, prefill, replica
from ._sampling import Sampling, draw, keys_for, require

_MOST_LOGITS = 1 << 25  # Of all devices together, while scoring.


class Step(NamedTuple):
    tokens: list[int]  # Of every sequence. Finished ones go on, so that no shape changes.
    unfinished: list[int]
    logits: ttnn.Tensor  # On every device, and valid until the next step.


def _check_prompts(model: Llama, prompts: Sequence[Sequence[int]], new_tokens: int) -> None:
    if not isinstance(prompts, list | tuple) or not all(
        isinstance(p, list | tuple) for p in prompts
    ):
        raise ttnn.ArgumentTypeError("llama: prompts must be a list of lists of token ids")
    require(len(prompts) > 0, "prompts", prompts, "one or more")
    for index, prompt in enumerate(prompts):
        if not prompt:
            raise ttnn.ArgumentError(f"llama: prompt {index} is empty; give at least one token")
        # One token of each type and the two extremes stand for all, as a prompt may be long.
        name, rule = f"a token of prompt {index}", f"0 to {model.vocab_size - 1}"
        for token in dict(zip(map(type, prompt), prompt, strict=True)).values():
            require(isinstance(token, Integral), name, token, rule)
        for token in min(prompt), max(prompt):
            require(0 <= int(token) < model.vocab_size, name, token, rule)
        if len(prompt) + new_tokens > model.context_length:
            raise ttnn.ArgumentError(
                f"llama: prompt {index} has {len(prompt)} tokens, and {new_tokens} new ones go "
                f"beyond the context; the two may add up to {model.context_length}"
            )


def _log_probabilities(logits: ttnn.Tensor, tokens: Sequence[int]) -> torch.Tensor:
    """Of a token for each row."""

    def pick(rows: torch.Tensor) -> torch.Tensor:
        return rows.gather(1, torch.tensor([*map(int, tokens)], device=rows.device)[:, None])

    return ttnn.to_torch(ttnn.map_shards(pick, invariant.log_softmax(replica(logits))))[:, 0]


def steps_of(
    model: Llama,
    prompts: Sequence[Sequence[int]],
    max_new_tokens: int,
    sampling: Sampling | None,
    stop_ids: Collection[int] | None,
    needs_logits: bool = True,
) -> Iterator[Step]:
    """Without `needs_logits`, those of a step may already be the next one's."""
    is_count = isinstance(max_new_tokens, int) and max_new_tokens > 0
    require(is_count, "max_new_tokens", max_new_tokens, "a positive integer")
    require(isinstance(sampling, Sampling | None), "sampling", sampling, "a llama.Sampling")
    require(isinstance(stop_ids, Collection | None), "stop_ids", stop_ids, "a list of token ids")
    _check_prompts(model, prompts, max_new_tokens)
    rule = sampling or Sampling(temperature=0)
    stops = model.eos_token_ids if stop_ids is None else stop_ids
    keys = keys_for(rule, prompts, model._mesh) if rule.temperature else []

    def steps() -> Iterator[Step]:
        unfinished = list(range(len(prompts)))
        is_greedy = not (needs_logits or rule.temperature)
        with closing(Decoder(model, prompts, max_new_tokens - 1, is_greedy)) as decoder:
            for step in range(max_new_tokens):
                tokens = decoder.likeliest()
                if any(tokens[index] < 0 for index in unfinished):
                    raise ttnn.Error(
                        "llama: the logits are not finite; check the weights, or use float32"
                    )
                if rule.temperature:
                    rows = replica(decoder.logits).to_numpy()
                    for index in unfinished:
                        tokens[index] = draw(rows[index], rule, keys[index], step)
                tokens = [max(token, 0) for token in tokens]
                yield Step(tokens, unfinished, decoder.logits)
                unfinished = [index for index in unfinished if tokens[index] not in stops]
                if not unfinished or step == max_new_tokens - 1:
                    return
                decoder.step(tokens)

    return steps()  # Not a generator itself, so that bad arguments raise at the call.


def stream(
    model: Llama,
    prompts: Sequence[Sequence[int]],
    max_new_tokens: int,
    *,
    sampling: Sampling | None = None,
    stop_ids: Collection[int] | None = None,
) -> Iterator[dict[int, int]]:
    """Yields, at each step, the new token of every unfinished prompt, under that prompt's index.

    Args:
        prompts: Token ids. Their lengths may differ.
        sampling: By default greedy.
        stop_ids: A sequence ends with the first of these. By default `model.eos_token_ids`.
    """
    steps = steps_of(model, prompts, max_new_tokens, sampling, stop_ids, needs_logits=False)
    return ({index: step.tokens[index] for index in step.unfinished} for step in steps)


@overload
def generate(
    model: Llama,
    prompts: Sequence[Sequence[int]],
    max_new_tokens: int,
    *,
    sampling: Sampling | None = None,
    stop_ids: Collection[int] | None = None,
    return_logprobs: Literal[False] = False,
) -> list[list[int]]: ...
@overload
def generate(
    model: Llama,
    prompts: Sequence[Sequence[int]],
    max_new_tokens: int,
    *,
    sampling: Sampling | None = None,
    stop_ids: Collection[int] | None = None,
    return_logprobs: Literal[True],
) -> tuple[list[list[int]], list[torch.Tensor]]: ...
def generate(
    model: Llama,
    prompts: Sequence[Sequence[int]],
    max_new_tokens: int,
    *,
    sampling: Sampling | None = None,
    stop_ids: Collection[int] | None = None,
    return_logprobs: bool = False,
) -> list[list[int]] | tuple[list[list[int]], list[torch.Tensor]]:
    """The new tokens of each prompt. For the other arguments, see `stream`.

    Args:
        return_logprobs: Also returns for each prompt a float32 tensor with the log-probability of
            each new token. That is the model's own, whatever `sampling` makes of it.
    """
    steps = steps_of(model, prompts, max_new_tokens, sampling, stop_ids, return_logprobs)
    tokens: list[list[int]] = [[] for _ in prompts]
    columns = []
    for step in steps:
        for index in step.unfinished:
            tokens[index].append(step.tokens[index])
        if return_logprobs:
            columns.append(_log_probabilities(step.logits, step.tokens))
    if not return_logprobs:
        return tokens
    rows = torch.stack(columns, 1)
    return tokens, [row[: len(own)].clone() for row, own in zip(rows, tokens, strict=True)]


def next_logits(model: Llama, prompts: Sequence[Sequence[int]]) -> torch.Tensor:
    """The float32 logits of the token after each of `prompts`, [batch, vocabulary], on the CPU."""
    _check_prompts(model, prompts, 0)
    return ttnn.to_torch(replica(Decoder(model, prompts, 0).logits))


def score(model: Llama, sequences: Sequence[Sequence[int]]) -> list[torch.Tensor]:
    """For each sequence, the float32 log-probability of every token after the first.

    They have the bits that `generate` gives for those tokens.
    """
    _check_prompts(model, sequences, 0)
    contexts = [sequence[:-1] for sequence in sequences]
    targets = [token for sequence in sequences for token in sequence[1:]]
    cache = model._new_cache(len(sequences), max(map(len, sequences)))
    most = max(_MOST_LOGITS // (model.vocab_size * model._mesh.get_num_devices()), 1)
    found = [torch.empty(0, dtype=torch.float32, device="cpu")]
    for span, x in prefill(model, contexts, cache, range(len(targets))):
        for first in range(0, len(span), most):
            wanted = targets[span.start + first : min(span.start + first + most, span.stop)]
            found.append(_log_probabilities(model._logits(x[first : first + most]), wanted))
    return [each.clone() for each in torch.cat(found).split([*map(len, contexts)])]
