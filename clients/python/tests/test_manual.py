"""The manual's Python examples do what they say."""

import re

import pytest
import time_machine
from servers import PATIENT, PROJECT, Redis

ROOT = PROJECT.parents[1]


def run_examples(page, url):
    """Runs each Python block of a page, which holds its own assertions."""
    text = (ROOT / page).read_text(encoding="utf-8")
    blocks = re.findall(r"(?s)```python\n(.*?)```", text)
    assert blocks
    for block in blocks:
        names = {"__name__": "example"}
        with time_machine.travel("2030-01-01 00:00 +0000", tick=False):
            exec(block.replace('"redis://localhost"', f"{url!r}, deadline={PATIENT}"), names)
    return names


@pytest.mark.parametrize("page", ["limiting", "identities", "responses", "testing"])
def test_page_that_all_clients_share(page):
    run_examples(f"docs/{page}.md", "memory://")


def test_page_on_outages(tmp_path):
    with Redis(tmp_path) as stopped:
        pass
    run_examples("docs/outages.md", stopped.url)["limiter"].close()
