"""The examples in the manual's pages on layers, bases and derivatives run."""

import re
from pathlib import Path

import pytest

DOCS = Path(__file__).parents[2] / "docs"


@pytest.mark.parametrize("page", ["layers.md", "bases.md", "derivatives.md"])
def test_examples_run(page):
    examples = re.findall(r"```python\n(.*?)```", (DOCS / page).read_text("utf-8"), re.DOTALL)
    assert examples
    exec("\n".join(examples), {})
