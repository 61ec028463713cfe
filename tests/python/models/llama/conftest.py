import shutil

import pytest
from checkpoints import write_checkpoint, write_tokenizer

from ttnn_ccl.models.llama import _passes


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """The folder of a tiny checkpoint with a tokenizer, and transformers' model of it."""
    folder = tmp_path_factory.mktemp("tiny")
    write_tokenizer(folder)
    return folder, write_checkpoint(folder)


@pytest.fixture
def folder(tiny, tmp_path):
    """A copy of that folder, for a test to change."""
    return shutil.copytree(tiny[0], tmp_path / "model")


@pytest.fixture
def runs_ahead(monkeypatch):
    """Has greedy decoding run a step ahead on the CPU too."""
    monkeypatch.setattr(_passes, "_QUEUES_WORK", {"cpu", "cuda"})
