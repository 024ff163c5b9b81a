"""Writes public_api.txt: every public name, with the signature of each that can be called.

Modules that need only NumPy are imported. Those that need a framework are read from their source,
so that the result is the same in every environment.
"""

import ast
import importlib
import inspect
from functools import cache
from pathlib import Path

ROOT = Path(__file__).parents[2]
PIN = Path(__file__).with_name("public_api.txt")
COMMAND = "python tests/api/surface.py"
HEADER = f"# The public names and signatures. After a deliberate change, run `{COMMAND}`."

# Some versions of Python add these to dataclasses and named tuples.
GENERATED = {"__replace__", "__getnewargs__", "__annotate_func__"}


def is_public(name):
    is_special = name.startswith("__") and name.endswith("__")
    return name not in GENERATED and (is_special or not name.startswith("_"))


@cache
def sources():
    """Return the file of each module of the project."""
    found = {}
    for base, pattern in (
        (ROOT, "tensordict/**/*.py"),
        (ROOT / "backends", "tensordict_*/**/*.py"),
    ):
        for path in base.glob(pattern):
            parts = path.relative_to(base).with_suffix("").parts
            found[".".join(parts).removesuffix(".__init__")] = path
    return found


def public_modules():
    names = [name for name in sources() if "._" not in name]
    return sorted(names, key=lambda name: name.split("."))


def needs_framework(module):
    package = module.partition(".")[0]
    is_nn = module.split(".")[:2] == ["tensordict", "nn"]
    return is_nn or package not in ("tensordict", "tensordict_numpy")


# From live objects.


class Text(str):
    __repr__ = str.__str__


def signature(function):
    """Spell a signature without annotations, whose text depends on the version of Python."""
    parameters = []
    for parameter in inspect.signature(function).parameters.values():
        default = parameter.default
        if callable(default) and default is not parameter.empty:
            default = Text(default.__name__)
        parameters.append(parameter.replace(annotation=parameter.empty, default=default))
    return str(inspect.Signature(parameters))


def members(cls, public_bases):
    """Return what a class has from the project, other than through a public base."""
    inherited = {ancestor for base in public_bases for ancestor in base.__mro__}
    found = {}
    for owner in reversed(cls.__mro__):
        if owner.__module__ in sources() and owner not in inherited:
            found |= dict.fromkeys(inspect.get_annotations(owner)) | dict(vars(owner))
    lines = []
    for name, value in sorted(found.items()):
        function = getattr(value, "__func__", value)
        if is_public(name) and inspect.isfunction(function):
            kind = "" if function is value else f" {type(value).__name__}"
            lines.append(f"    {name}{signature(function)}{kind}")
        elif not name.startswith("_"):
            lines.append(f"    {name}{' settable' * bool(getattr(value, 'fset', None))}")
    return lines


def imported(modules):
    exports = {}
    for name in modules:
        module = importlib.import_module(name)
        exports[name] = {each: getattr(module, each) for each in sorted(module.__all__)}
    classes = [v for names in exports.values() for v in names.values() if inspect.isclass(v)]
    seen, lines = {}, []
    for module, names in exports.items():
        lines.append(f"\n[{module}]")
        for name, value in names.items():
            if getattr(value, "__name__", None) == name:
                seen.setdefault(id(value), f"{module}.{name}")
        for name, value in names.items():
            is_ours = getattr(value, "__module__", None) in sources()
            if not is_ours or not (inspect.isclass(value) or inspect.isroutine(value)):
                lines.append(name)
            elif seen.setdefault(id(value), f"{module}.{name}") != f"{module}.{name}":
                lines.append(f"{name} = {seen[id(value)]}")
            elif inspect.isclass(value):
                bases = [base for base in value.__mro__[1:] if base in classes]
                lines.append(f"class {name}({', '.join(base.__name__ for base in bases)})")
                lines += members(value, bases)
            else:
                lines.append(name + signature(value))
    return lines


# From source.


@cache
def statements(module):
    return ast.parse(sources()[module].read_text(encoding="utf-8")).body


def definition(module, name):
    """Return the module that defines a name, following imports, and the statement that does."""
    for node in reversed(statements(module)):
        if isinstance(node, (ast.ClassDef, ast.FunctionDef)) and node.name == name:
            return module, node
        if isinstance(node, ast.ImportFrom) and node.module in sources().keys() - {module}:
            for alias in node.names:
                if (alias.asname or alias.name) == name:
                    return definition(node.module, alias.name)
    return module, None


def written(function):
    for node in ast.walk(function.args):
        if isinstance(node, ast.arg):
            node.annotation = None
    kinds = "".join(f" {ast.unparse(decorator)}" for decorator in function.decorator_list)
    return f"{function.name}({ast.unparse(function.args)}){kinds}"


def written_members(module, cls):
    found = {}
    for base in reversed(cls.bases):
        home, node = definition(module, ast.unparse(base))
        if node is not None and needs_framework(home):
            found |= written_members(home, node)
    for node in cls.body:
        if isinstance(node, ast.FunctionDef) and is_public(node.name):
            found[node.name] = written(node)
        elif isinstance(node, (ast.Assign, ast.AnnAssign)):
            names = map(ast.unparse, getattr(node, "targets", None) or [node.target])
            found |= {name: name for name in names if not name.startswith("_")}
    return found


def parsed(modules):
    seen, lines = {}, []
    for module in modules:
        lines.append(f"\n[{module}]")
        assignments = [node for node in statements(module) if isinstance(node, ast.Assign)]
        (exported,) = [n.value for n in assignments if ast.unparse(n.targets[0]) == "__all__"]
        for name in sorted(ast.literal_eval(exported)):
            home, node = definition(module, name)
            if node is None or not needs_framework(home):
                lines.append(name)
            elif seen.setdefault(node, module) != module:
                lines.append(f"{name} = {seen[node]}.{name}")
            elif isinstance(node, ast.FunctionDef):
                lines.append(written(node))
            elif name.endswith("Backend"):  # Its methods are pinned on `Backend`.
                lines.append(f"class {name}")
            else:
                lines.append(f"class {name}({', '.join(map(ast.unparse, node.bases))})")
                lines += [f"    {line}" for _, line in sorted(written_members(home, node).items())]
    return lines


def render():
    modules = public_modules()
    lines = imported([name for name in modules if not needs_framework(name)])
    lines += parsed([name for name in modules if needs_framework(name)])
    return "\n".join([HEADER, *lines, ""])


if __name__ == "__main__":
    PIN.write_text(render(), encoding="utf-8")
