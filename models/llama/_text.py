"""Between text and tokens. transformers supplies the tokenizer."""

import os
from collections.abc import Sequence
from typing import Any

from transformers import AutoTokenizer

import ttnn_ccl as ttnn

from ._files import ModelFiles, summary

_VOCABULARIES = ("tokenizer.json", "tokenizer.model", "vocab.json")


class Tokenizer:
    """The tokenizer of a model in a folder or on the Hugging Face hub."""

    def __init__(self, model: str | os.PathLike[str]) -> None:
        files = ModelFiles(model)
        # Without a vocabulary, transformers may make an empty tokenizer and not say so.
        if not any(map(files.find, _VOCABULARIES)):
            raise files.error(f"it has no tokenizer: found none of {', '.join(_VOCABULARIES)}")
        try:
            self._tokenizer: Any = AutoTokenizer.from_pretrained(
                files.name, trust_remote_code=False
            )
        except Exception as error:  # The tokenizers package raises plain Exceptions.
            raise files.error(f"its tokenizer is unreadable: {summary(error)}") from error

    def encode(self, text: str, *, chat: bool = False) -> list[int]:
        """The tokens of `text`, or with `chat` of a dialogue in which the user has said it."""
        if not isinstance(text, str):
            raise ttnn.ArgumentTypeError(f"llama: the prompt is {text!r}; use a str")
        if not text:
            raise ttnn.ArgumentError("llama: the prompt is empty; give some text")
        if any("\ud800" <= character <= "\udfff" for character in text):
            raise ttnn.ArgumentError(f"llama: the prompt {text!r} is not valid UTF-8")
        if chat:
            if self._tokenizer.chat_template is None:
                raise ttnn.ArgumentError("llama: the model has no chat template; turn chat off")
            text = self._tokenizer.apply_chat_template(
                [{"role": "user", "content": text}], add_generation_prompt=True, tokenize=False
            )
        # A chat template writes its own special tokens.
        return list(self._tokenizer.encode(text, add_special_tokens=not chat))

    def decode(self, tokens: Sequence[int]) -> str:
        """The text of `tokens`, without the special ones."""
        text: str = self._tokenizer.decode(
            list(tokens), skip_special_tokens=True, clean_up_tokenization_spaces=False
        )
        return text


class TextStream:
    """Turns the tokens that follow `prompt` into text as they come, in whole characters."""

    def __init__(self, tokenizer: Tokenizer, prompt: Sequence[int] = ()) -> None:
        self._decode = tokenizer.decode
        # A token's text depends on what is before it: a first word loses its leading space.
        self._before = list(prompt)
        self._pending: list[int] = []

    def push(self, token: int) -> str:
        """The text that `token` completes, which is empty in the middle of a character."""
        self._pending.append(token)
        if self._decode(self._pending).endswith("\N{REPLACEMENT CHARACTER}"):
            return ""
        return self.flush()

    def flush(self) -> str:
        """The text that was held back."""
        text = self._decode(self._before + self._pending)[len(self._decode(self._before)) :]
        if text:
            self._before, self._pending = self._pending, []
        return text
