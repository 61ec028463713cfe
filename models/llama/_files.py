"""The files of a model, in a folder or on the Hugging Face hub."""

import json
import os
from pathlib import Path
from typing import Any

from huggingface_hub import hf_hub_download
from huggingface_hub.errors import EntryNotFoundError, GatedRepoError, RepositoryNotFoundError

import ttnn_ccl as ttnn


def summary(error: Exception) -> str:
    """Another library's message, on one line."""
    return " ".join(str(error).split()) or type(error).__name__


class ModelFiles:
    """Downloads a file only when it is asked for."""

    def __init__(self, model: str | os.PathLike[str]) -> None:
        self.name = os.path.expanduser(model)  # noqa: PTH111 (Path would turn "" into ".")
        self._folder = Path(self.name)
        self._is_local = bool(self.name) and self._folder.is_dir()
        if self.find("config.json") is None:
            raise self.error(
                "the folder has no config.json"
                if self._is_local
                else "no such folder, and the hub is out of reach or has no config.json for it"
            )

    def error(self, problem: str) -> ttnn.ArgumentError:
        return ttnn.ArgumentError(f"llama: cannot load {self.name!r}: {problem}")

    def find(self, file: str) -> Path | None:
        if self._is_local:
            return path if (path := self._folder / file).is_file() else None
        try:
            return Path(hf_hub_download(self.name, file))
        except EntryNotFoundError:
            return None
        except GatedRepoError as error:
            raise self.error(
                "it is gated; get access on the hub, then run hf auth login"
            ) from error
        except (RepositoryNotFoundError, ValueError) as error:  # The latter for an invalid name.
            raise self.error("no such folder, and no such model on the hub") from error
        except Exception as error:  # The hub's HTTP client has no base class in common with these.
            raise self.error(f"downloading {file} failed: {summary(error)}") from error

    def read_json(self, file: str) -> dict[str, Any] | None:
        if (path := self.find(file)) is None:
            return None
        try:
            content = json.loads(path.read_bytes())
        except OSError as error:
            raise self.error(f"{file} is unreadable: {summary(error)}") from error
        except ValueError as error:
            raise self.error(f"{file} is not valid JSON, or cut off: {summary(error)}") from error
        if not isinstance(content, dict):
            raise self.error(f"{file} must hold a JSON object")
        return content
