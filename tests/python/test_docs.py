"""The examples in the README and in the docs of the ops run as they stand."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize(
    "page",
    [
        "README.md",
        "docs/api.md",
        "docs/fused.md",
        "docs/reducers.md",
        "docs/compute.md",
        "docs/block-floats.md",
        "docs/traces.md",
    ],
)
def test_examples_run(page):
    examples = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    assert examples
    exec("\n".join(examples), {})
