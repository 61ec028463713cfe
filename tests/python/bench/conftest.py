import pytest

from ttnn_ccl._bench import memory, timing


@pytest.fixture(autouse=True)
def _quick(monkeypatch):
    monkeypatch.setattr(timing, "BATCH_SECONDS", 1e-5)
    monkeypatch.setattr(timing, "ROUNDS", 1)
    monkeypatch.setattr(memory, "BEYOND_CACHE_BYTES", {"cpu": 1 << 16, "cuda": 1 << 16})
