"""Tensor-parallel inference for any Llama-architecture checkpoint, on a mesh of any size."""

import ttnn_ccl as _ttnn

try:
    from ._generate import Sampling, generate, next_logits, stream
    from ._model import Llama
    from ._text import TextStream, Tokenizer
except ModuleNotFoundError as error:
    raise _ttnn.Error(
        f"llama: {error}; install the extra: pip install 'ttnn_ccl[llama]'"
    ) from error

__all__ = ["Llama", "Sampling", "TextStream", "Tokenizer", "generate", "next_logits", "stream"]
