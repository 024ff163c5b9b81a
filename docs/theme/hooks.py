"""MkDocs hooks: the README as the home page, and an API reference that follows the code.

A page lists the methods under the comments `# Section: TITLE.` in `tensordict/_methods` with
`<!-- methods: TITLE -->`. It lists a module's public names with `<!-- names: MODULE -->`, less
those that a page has placed with mkdocstrings' own `:::`. The build fails if a public method is on
no page.
"""

import functools
import importlib
import inspect
import re
import sys
from pathlib import Path

from mkdocs.exceptions import PluginError
from mkdocs.structure.files import File

import tensordict
from tensordict import TensorDictBase

ROOT = Path(__file__).parents[2]
SECTION = re.compile(r"# Section: (.+)\.")
METHODS = re.compile(r"<!-- methods: (.+) -->")
source_of = functools.cache(inspect.getsource)
NAMES = re.compile(r"<!-- names: (.+) -->")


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


def on_files(files, config):
    """Add the home page, and check that the reference is whole."""
    missing = methods_by_section().keys() - METHODS.findall(reference())
    if missing:
        raise PluginError(f"No page in docs/api lists the methods of {sorted(missing)}.")
    readme = (ROOT / "README.md").read_text(encoding="utf-8").replace("](docs/", "](")
    files.append(File.generated(config, "index.md", content=readme))
    files.append(File.generated(config, "LICENSE.txt", abs_src_path=str(ROOT / "LICENSE")))
    return files


def on_page_markdown(markdown, **_):
    """Expand the comments, and highlight doctests as sessions."""
    markdown = NAMES.sub(list_names, METHODS.sub(list_methods, markdown))
    return markdown.replace("```python\n>>>", "```pycon\n>>>").replace("(LICENSE)", "(LICENSE.txt)")
