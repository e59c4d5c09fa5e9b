"""The README and the manual: every Python block runs, and every relative link leads somewhere."""

import re
import sys
import textwrap
import types
from pathlib import Path
from urllib.parse import unquote, urlsplit

import matplotlib.pyplot as plt
import pytest

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FENCED = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)


def python_blocks(text):
    """Each block, behind as many blank lines as make a traceback show the page's line numbers."""
    return [
        "\n" * text.count("\n", 0, block.start(2)) + textwrap.dedent(block[2])
        for block in FENCED.finditer(text)
        if block[1] == "python"
    ]


def anchors(page):
    """The names that GitHub gives to the page's headings."""
    headings = re.findall(r"^#+ (.*)$", FENCED.sub("", page.read_text("utf-8")), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading).lower().replace(" ", "-") for heading in headings}


def broken_links(page):
    prose = re.sub(r"`[^`]*`", "", FENCED.sub("", page.read_text("utf-8")))
    broken = []
    for link in re.findall(r"\]\(([^)\s]+)[^)]*\)", prose):
        scheme, _, path, _, heading = urlsplit(link)
        target = page.parent / unquote(path) if path else page
        if not scheme and not (target.exists() and (not heading or heading in anchors(target))):
            broken.append(link)
    return broken


@pytest.mark.parametrize(
    "page", [page for page in PAGES if "```python" in page.read_text("utf-8")], ids=lambda page: page.name
)
def test_the_python_blocks_of_a_page_run_in_order(page, tmp_path, monkeypatch):
    text = page.read_text("utf-8")
    blocks = python_blocks(text)
    assert len(blocks) == text.count("```python")
    module = types.ModuleType("page")  # Registered, so that what a page defines can be pickled.
    monkeypatch.setitem(sys.modules, module.__name__, module)
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("Agg")
    try:
        for block in blocks:
            exec(compile(block, str(page), "exec"), vars(module))
    finally:
        plt.close("all")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_resolve(page):
    assert broken_links(page) == []


def test_a_missing_file_or_heading_is_a_broken_link(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("# A `tol`, used\n[a](#a-tol-used) [b](page.md#b) ![c](c.png) `x[0](t)` [d](page.md)")
    assert broken_links(page) == ["page.md#b", "c.png"]
