"""Choosing tokens, one after another."""

import math
from collections.abc import Collection, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from numbers import Integral

import torch

import ttnn_ccl as ttnn

from ._decoder import Decoder
from ._model import Llama


def _require(holds: bool, name: str, value: object, rule: str) -> None:
    if not holds:
        raise ttnn.ArgumentError(f"llama: {name} is {value!r}; use {rule}")


@dataclass(frozen=True, kw_only=True)
class Sampling:
    """How to draw a token.

    Attributes:
        temperature: Divides the logits. 0 takes the likeliest token.
        top_k: Keeps only that many of the likeliest tokens.
        top_p: Then keeps the fewest whose probabilities add up to this.
        seed: Makes the draws repeat.
    """

    temperature: float = 1.0
    top_k: int | None = None
    top_p: float = 1.0
    seed: int | None = None

    def __post_init__(self) -> None:
        t, k, p, seed = self.temperature, self.top_k, self.top_p, self.seed
        _require(isinstance(t, int | float) and 0 <= t < math.inf, "temperature", t, "0 or more")
        _require(k is None or (isinstance(k, int) and k > 0), "top_k", k, "a positive integer")
        _require(isinstance(p, int | float) and 0 < p <= 1, "top_p", p, "more than 0, up to 1")
        is_seed = seed is None or (isinstance(seed, int) and 0 <= seed < 2**64)
        _require(is_seed, "seed", seed, "an integer from 0 to 2^64 - 1")


def _choose(logits: torch.Tensor, sampling: Sampling, generator: torch.Generator) -> torch.Tensor:
    """A token for each row of `logits`, [batch, 1]."""
    best, likeliest = logits.max(-1, keepdim=True)
    if not best.isfinite().all():
        raise ttnn.Error("llama: the logits are not finite; check the weights, or use float32")
    if sampling.temperature == 0:
        return likeliest
    # Shifted and widened, so that no temperature is small enough to overflow.
    logits = (logits - best).double() / sampling.temperature
    if sampling.top_k is None and sampling.top_p == 1:
        return torch.multinomial(logits.softmax(-1), 1, generator=generator)
    logits, tokens = logits.topk(min(sampling.top_k or logits.shape[1], logits.shape[1]))
    probabilities = logits.softmax(-1)
    probabilities[probabilities.cumsum(-1) - probabilities >= sampling.top_p] = 0
    return tokens.gather(-1, torch.multinomial(probabilities, 1, generator=generator))


def _check_prompts(model: Llama, prompts: Sequence[Sequence[int]], new_tokens: int) -> None:
    if not isinstance(prompts, list | tuple) or not all(
        isinstance(p, list | tuple) for p in prompts
    ):
        raise ttnn.ArgumentTypeError("llama: prompts must be a list of lists of token ids")
    _require(len(prompts) > 0, "prompts", prompts, "one or more")
    for index, prompt in enumerate(prompts):
        if not prompt:
            raise ttnn.ArgumentError(f"llama: prompt {index} is empty; give at least one token")
        for token in prompt:
            is_token = isinstance(token, Integral) and 0 <= int(token) < model.vocab_size
            _require(is_token, f"a token of prompt {index}", token, f"0 to {model.vocab_size - 1}")
        if len(prompt) + new_tokens > model.context_length:
            raise ttnn.ArgumentError(
                f"llama: prompt {index} has {len(prompt)} tokens, and {new_tokens} new ones go "
                f"beyond the context; the two may add up to {model.context_length}"
            )


def next_logits(model: Llama, prompts: Sequence[Sequence[int]]) -> torch.Tensor:
    """The float32 logits of the token after each of `prompts`, [batch, vocabulary], on the CPU."""
    _check_prompts(model, prompts, 0)
    return model._prefill(prompts)[0]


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
    is_count = isinstance(max_new_tokens, int) and max_new_tokens > 0
    _require(is_count, "max_new_tokens", max_new_tokens, "a positive integer")
    _check_prompts(model, prompts, max_new_tokens)
    rule = sampling or Sampling(temperature=0)
    stops = model.eos_token_ids if stop_ids is None else stop_ids
    generator = torch.Generator()
    seed = model._from_first_device(generator.seed() >> 1) if rule.seed is None else rule.seed
    generator.manual_seed(seed)

    def steps() -> Iterator[dict[int, int]]:
        logits, cache = model._prefill(prompts)
        unfinished = list(range(len(prompts)))
        with closing(Decoder(model, cache, max_new_tokens - 1)) as decoder:
            for left in reversed(range(max_new_tokens)):
                # Finished sequences stay in the batch, so that its shapes do not change.
                tokens = _choose(logits, rule, generator)
                ids = tokens.flatten().tolist()
                yield {index: ids[index] for index in unfinished}
                unfinished = [index for index in unfinished if ids[index] not in stops]
                if not unfinished or not left:
                    return
                logits = decoder.step(tokens)

    return steps()  # Not a generator itself, so that bad arguments raise at the call.


def generate(
    model: Llama,
    prompts: Sequence[Sequence[int]],
    max_new_tokens: int,
    *,
    sampling: Sampling | None = None,
    stop_ids: Collection[int] | None = None,
) -> list[list[int]]:
    """The new tokens of each prompt. For the arguments, see `stream`."""
    steps = list(stream(model, prompts, max_new_tokens, sampling=sampling, stop_ids=stop_ids))
    return [[step[index] for step in steps if index in step] for index in range(len(prompts))]
