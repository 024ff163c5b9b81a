"""Writes docs/coverage.md, from the code and the names in peer_api.txt."""

import ast
import inspect
import re
import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path

import tensordict
import tensordict.utils
from tensordict._records.base import _FLAGS

HERE = Path(__file__).parent
if __name__ == "__main__":
    sys.path.insert(0, str(HERE.parent))

from api.surface import definition, sources  # noqa: E402

PAGE = HERE.parents[1] / "docs" / "coverage.md"
COMMAND = "python tests/api/render.py"

# The other marks are "storage" and "transport", which are counted apart, and "torch", for what
# only that framework has.
LEFT_OUT = {
    "deprecated": "deprecated in PyTorch's tensordict",
    "redis": "part of the Redis store",
    "mds": "part of the MDS format",
    "ucx": "part of the UCX transport",
}
TITLES = {
    "TensorDict": "`TensorDict`",
    "storage": "`TensorDict`: storage",
    "transport": "`TensorDict`: workers and transport",
    "LazyStackedTensorDict": "`LazyStackedTensorDict`: additional methods",
    "tensordict": "Top-level functions and classes",
    "nn": "`tensordict.nn`",
    "utils": "`tensordict.utils`",
}
INTRODUCTION = """\
Search this page to find out whether this library has a class, function or method of PyTorch's
tensordict 0.15.7. For differences in behaviour, see [Migrating](migration.md).

A name is **complete** if it exists in this library and accepts every named argument that it accepts
in PyTorch's tensordict. The table does not count the names that are left out on purpose."""
TABLE_HEAD = "| Part of the API | Complete | Lacking an argument | Missing |\n|---|---|---|---|"
MODULES = ("tensordict", "nn", "utils")
"""The owners that are not container classes."""


@dataclass
class Name:
    """One public name of PyTorch's tensordict."""

    owner: str
    name: str
    keywords: list[str]
    mark: str

    @property
    def holder(self):
        return tensordict if self.owner == "tensordict" else getattr(tensordict, self.owner)

    @property
    def group(self) -> str:
        return self.mark if self.mark in TITLES else self.owner

    @property
    def is_present(self) -> bool:
        try:
            return hasattr(self.holder, self.name)
        except ImportError:  # It loads a framework that is not installed.
            return True

    def lacking(self) -> list[str]:
        """Return the keywords that our function of this name does not take."""
        if not self.keywords or (self.owner != "utils" and self.name not in dir(self.holder)):
            return []  # What loads on first use may need a framework, so it is not looked at.
        ours = keywords_of(getattr(self.holder, self.name))
        return [keyword for keyword in self.keywords if keyword not in ours]


class NameInSource(Name):
    """A name in `tensordict.nn`. It is read from the source, because importing it needs torch."""

    def statement(self):
        """Return the module and the statement that define it. The latter is None if none does."""
        module, parts = "tensordict.nn", self.name.split(".")
        while len(parts) > 1 and f"{module}.{parts[0]}" in sources():
            module = f"{module}.{parts.pop(0)}"
        module, node = definition(module, parts[0])
        return module, node if len(parts) == 1 else member(module, node, parts[1])

    @property
    def is_present(self) -> bool:
        return self.statement()[1] is not None

    def lacking(self) -> list[str]:
        module, node = self.statement()
        if isinstance(node, ast.ClassDef):
            node = member(module, node, "__init__")
        arguments = node.args.args + node.args.kwonlyargs if hasattr(node, "args") else []
        ours = [argument.arg for argument in arguments]
        return [keyword for keyword in self.keywords if keyword not in ours]


def member(module: str, cls, name: str):
    """Return the statement that defines a member in a class or in its bases, or None."""
    for node in getattr(cls, "body", ()):
        if isinstance(node, ast.FunctionDef) and node.name == name:
            return node
        targets = node.targets if isinstance(node, ast.Assign) else [getattr(node, "target", None)]
        if name in [getattr(target, "id", None) for target in targets]:
            if isinstance(node.value, ast.Attribute):  # As in `forward = Base.forward`.
                return member(*definition(module, node.value.value.id), node.value.attr)
            return node
    for base in getattr(cls, "bases", ()):
        if found := member(*definition(module, ast.unparse(base)), name):
            return found
    return None


def peer_names() -> list[Name]:
    names, owner = [], ""
    for line in (HERE / "peer_api.txt").read_text().splitlines():
        words, _, mark = line.partition(" | ")
        if line.startswith("["):
            owner = line.strip("[]")
        elif line and not line.startswith("#"):
            kind = NameInSource if owner == "nn" else Name
            names.append(kind(owner, words.split()[0], words.split()[1:], mark))
    return names


def keywords_of(function, seen: tuple = ()) -> set[str]:
    """Return the keywords of a function, and of those that it hands its `**options` to."""
    if inspect.isclass(function):
        return {*inspect.signature(function).parameters, *keywords_of(function.__init__, seen)}
    function = getattr(function, "__func__", function)
    if not inspect.isfunction(function) or function in seen:
        return set()
    spec = inspect.getfullargspec(function)
    found = {*spec.args[function.__code__.co_posonlyargcount :], *spec.kwonlyargs}
    if spec.varkw is None:
        return found
    if spec.varkw == "flags":  # The options of a record class, which are checked against a list.
        return {*found, *_FLAGS, "cast_filter"}
    # A function that takes its options apart says in its docstring whose they are.
    for name in re.findall(r"options(?:: T| are t)hose of `(\w+)`", function.__doc__ or ""):
        found |= keywords_of(getattr(tensordict.TensorDict, name, None), (*seen, function))
    for call in ast.walk(ast.parse(textwrap.dedent(inspect.getsource(function)))):
        if any(
            keyword.arg is None and ast.unparse(keyword.value) == spec.varkw
            for keyword in getattr(call, "keywords", ())
        ):
            found |= keywords_of(_resolved(call.func, function), (*seen, function))
    return found


def _resolved(expression: ast.expr, function):
    """Return what a function means by a dotted name. A local variable counts as a container."""
    if isinstance(expression, ast.Attribute):
        return getattr(_resolved(expression.value, function), expression.attr, None)
    return function.__globals__.get(getattr(expression, "id", None), tensordict.TensorDict)


def _paragraph(label: str, words: list[str]) -> list[str]:
    listed = ", ".join(f"`{word}`" for word in words)
    return [textwrap.fill(f"**{label}:** {listed}.", 100, break_long_words=False)] if words else []


def render() -> str:
    """Return the text of the page."""
    rows, sections = [], []
    for group, title in TITLES.items():
        names = [name for name in peer_names() if name.group == group]
        wanted = [name for name in names if name.mark not in LEFT_OUT]
        lacking = {name.name: name.lacking() for name in wanted if name.is_present}
        whole = [name for name, keywords in lacking.items() if not keywords]
        partial = [f"{name}({','.join(words)})" for name, words in lacking.items() if words]
        missing = [name.name for name in wanted if name.name not in lacking]
        share = 100 * len(whole) // len(wanted)
        rows.append(f"| {title} | {len(whole)} ({share}%) | {len(partial)} | {len(missing)} |")
        sections += [f"## {title}", *_paragraph("Missing", missing)]
        sections += _paragraph("Available, but without the arguments in parentheses", partial)
        for mark, reason in LEFT_OUT.items():
            left_out = [name.name for name in names if name.mark == mark]
            sections += _paragraph(f"Left out on purpose ({reason})", left_out)
        sections += _paragraph("Complete", whole)
    head = [
        "# API coverage",
        INTRODUCTION,
        "\n".join([TABLE_HEAD, *rows]),
        f"This page is generated. To update it, run `{COMMAND}`.",
    ]
    return "\n\n".join(head + sections) + "\n"


if __name__ == "__main__":
    PAGE.write_text(render())
