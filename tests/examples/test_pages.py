"""No Python block of the manual goes untested, and the README leads to all of it."""

import re
import textwrap
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[2]
README = ROOT / "README.md"
PAGES = [README, *sorted(ROOT.glob("docs/**/*.md"))]


def is_excerpt(block, source):
    return any(textwrap.indent(block, " " * indent) in source for indent in (0, 4, 8))


def test_each_python_block_is_a_doctest_or_an_excerpt_of_a_linked_program():
    untested = []
    for page in PAGES:
        text = page.read_text(encoding="utf-8")
        links = re.findall(r"\]\((\S+\.py)\)", text)
        sources = [(page.parent / link).read_text(encoding="utf-8") for link in links]
        for block in re.findall(r"^ *```py\w*\n(.*?)^ *```", text, re.MULTILINE | re.DOTALL):
            block = textwrap.dedent(block)
            if not block.startswith(">>>") and not any(is_excerpt(block, s) for s in sources):
                untested.append((page.name, block))
    assert untested == []


def test_the_site_leads_to_every_page():
    listed = re.findall(r"(\S+\.md)$", (ROOT / ".zensical.yml").read_text(encoding="utf-8"), re.M)
    pages = [page.relative_to(ROOT / "docs").as_posix() for page in ROOT.glob("docs/**/*.md")]
    assert sorted(listed) == sorted(["index.md", *pages])  # The home page is the README.


def test_the_readme_names_every_page_and_extra():
    text = README.read_text(encoding="utf-8")
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    expected = [f"](docs/{page.name})" for page in ROOT.glob("docs/*.md")]
    expected += [f"`{extra}`" for extra in project["optional-dependencies"]]
    assert [item for item in expected if item not in text] == []


def test_the_files_that_the_architecture_page_names_exist():
    text = (ROOT / "docs/architecture.md").read_text(encoding="utf-8")
    paths = re.findall(r"`([\w/]+\.py)`", text)
    missing = [
        p for p in paths if not (ROOT / p).exists() and not (ROOT / "tensordict" / p).exists()
    ]
    assert paths
    assert missing == []
