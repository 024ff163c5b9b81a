"""Write the pages that Zensical turns into the site to `build/pages`.

They are the pages of `docs`, with the README as the home page and with the API reference filled in
from the code. In a page of `docs/api`:

- `<!-- methods: TITLE -->` becomes the methods that follow a comment `# Section: TITLE.` in
  `tensordict/_methods`. This script fails if a public method is on no page.
- `<!-- names: MODULE -->` becomes the module's public names, except those that a page already
  shows with mkdocstrings' `:::`.
"""

import functools
import importlib
import inspect
import re
import shutil
import sys
from pathlib import Path

import tensordict
from tensordict import TensorDictBase

ROOT = Path(__file__).parents[2]
PAGES = ROOT / "build/pages"
SECTION = re.compile(r"# Section: (.+)\.")
METHODS = re.compile(r"<!-- methods: (.+) -->")
NAMES = re.compile(r"<!-- names: (.+) -->")
source_of = functools.cache(inspect.getsource)


def reference() -> str:
    """Return the source of all the pages of the API reference."""
    return "".join(page.read_text(encoding="utf-8") for page in ROOT.glob("docs/api/*.md"))


def methods_by_section() -> dict[str, list[str]]:
    """Return the public methods and properties of containers, by the comment above them."""
    found: dict[str, list[str]] = {}
    for name in dir(TensorDictBase):
        if not name.startswith("_"):
            owner = next(cls for cls in TensorDictBase.__mro__ if name in vars(cls))
            source = source_of(owner)
            start = re.search(rf"^    (def {name}\(|{name} = )", source, re.MULTILINE).start()
            found.setdefault(SECTION.findall(source, 0, start)[-1], []).append(name)
    return found


def list_methods(match: re.Match[str]) -> str:
    """Expand a `methods` comment."""
    names = sorted(methods_by_section()[match[1]])
    return "\n\n".join(f"::: tensordict.TensorDictBase.{name}" for name in names)


def list_names(match: re.Match[str]) -> str:
    """Expand a `names` comment. What the top level also has is listed only there."""
    module = importlib.import_module(match[1])
    placed = set(re.findall(r"^::: (\S+)", reference(), re.MULTILINE))
    blocks, elsewhere = [], []
    for name in sorted(module.__all__, key=str.lower):
        value, path = vars(module).get(name), f"{match[1]}.{name}"
        if name.startswith("_") or inspect.ismodule(value):
            continue
        if module is not tensordict and vars(tensordict).get(name, module) is value:
            elsewhere.append(f"[`{name}`][tensordict.{name}]")
            continue
        if path in sys.modules:  # A function such as `memmap` is in the module of the same name.
            path = f"{path}.{name}"
        if path not in placed:  # A type alias has no docstring, and neither has an override.
            shown = not inspect.isclass(value) or match[1] == "tensordict.typing"
            blocks.append(f"::: {path}\n    options: {{show_if_no_docstring: {shown}}}")
    if elsewhere:
        blocks.insert(0, f"Also has {', '.join(elsewhere)}, from the top level.")
    return "\n\n".join(blocks)


def for_the_site(markdown: str) -> str:
    """Expand the comments of a page, link it to the home page, and highlight its doctests."""
    markdown = NAMES.sub(list_names, METHODS.sub(list_methods, markdown))
    markdown = markdown.replace("../README.md", "index.md")
    return markdown.replace("```python\n>>>", "```pycon\n>>>")


def main() -> None:
    """Write the pages, in place of those of the last build."""
    missing = methods_by_section().keys() - METHODS.findall(reference())
    if missing:
        sys.exit(f"No page in docs/api lists the methods of {sorted(missing)}.")
    shutil.rmtree(PAGES, ignore_errors=True)
    tools = shutil.ignore_patterns("__pycache__", "pages.py", "docstrings.py")
    shutil.copytree(ROOT / "docs", PAGES, ignore=tools)
    shutil.copy(ROOT / "LICENSE", PAGES / "LICENSE.txt")
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    home = readme.replace("](docs/", "](").replace("(LICENSE)", "(LICENSE.txt)")
    (PAGES / "index.md").write_text(home, encoding="utf-8")
    for page in PAGES.rglob("*.md"):
        page.write_text(for_the_site(page.read_text(encoding="utf-8")), encoding="utf-8")


if __name__ == "__main__":
    main()
