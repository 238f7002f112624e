"""The manual's Python examples do what they say, and its links lead somewhere."""

import re

import pytest
import time_machine
from fastapi.testclient import TestClient
from servers import PATIENT, PROJECT, Redis

ROOT = PROJECT.parents[1]


def run_examples(page, url):
    """Runs each Python block of a page, which holds its own assertions."""
    text = (ROOT / page).read_text(encoding="utf-8")
    blocks = re.findall(r"(?s)```python\n(.*?)```", text)
    assert blocks
    for block in blocks:
        names = {"__name__": "example"}
        with time_machine.travel("2030-01-01T00:00+00:00", tick=False):
            exec(block.replace('"redis://localhost"', f"{url!r}, deadline={PATIENT}"), names)
    return names


@pytest.mark.parametrize("page", ["limiting", "identities", "responses", "testing"])
def test_page_that_all_clients_share(page):
    run_examples(f"docs/{page}.md", "memory://")


def test_page_on_outages(tmp_path):
    with Redis(tmp_path) as stopped:
        pass
    run_examples("docs/outages.md", stopped.url)["limiter"].close()


def test_readme(server):
    with TestClient(run_examples("README.md", server.url)["app"]) as client:
        assert client.get("/").headers["x-ratelimit-remaining"] == "99"
    assert server.calls("rl.hit") == 1


def prose_of(page):
    return re.sub(r"(?ms)^ *```.*?^ *```", "", page.read_text(encoding="utf-8"))


def anchors_of(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"(?m)^#+ (.*)", prose_of(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links_of(page):
    """The file and the anchor of each relative link."""
    for path, anchor in re.findall(r"\]\(([^):#]*)(?:#([^)]*))?\)", prose_of(page)):
        yield (page.parent / path).resolve() if path else page, anchor


def test_every_link_and_anchor_resolves():
    pages = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("clients/*/README.md")]
    broken = [
        f"{page.relative_to(ROOT)} links to {target.name}#{anchor}"
        for page in pages
        for target, anchor in links_of(page)
        if not target.exists() or (anchor and anchor not in anchors_of(target))
    ]
    assert broken == []


def test_readme_links_to_every_page():
    linked = {target for target, _ in links_of(ROOT / "README.md")}
    assert set(ROOT.glob("docs/*.md")) - linked == set()
