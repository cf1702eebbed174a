"""The examples in the manual run."""

import re
from pathlib import Path

import pytest

DOCS = Path(__file__).parents[1] / "docs"


@pytest.mark.parametrize("page", ["layers.md", "bases.md", "derivatives.md", "tutorial.md"])
def test_examples_run(page):
    examples = re.findall(r"```python\n(.*?)```", (DOCS / page).read_text("utf-8"), re.DOTALL)
    assert examples
    exec("\n".join(examples), {})
