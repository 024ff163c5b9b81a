"""Griffe extensions that prepare the docstrings for the API reference."""

import re

import griffe

from tensordict import TensorDictBase


class ExampleSections(griffe.Extension):
    """Have `Example:` sections shown as code. griffe does that only for `Examples:`."""

    def on_instance(self, *, obj: griffe.Object, **_: object) -> None:
        if obj.docstring is not None:
            obj.docstring.value = re.sub(r"(?m)^Example:$", "Examples:", obj.docstring.value)


class SecondNames(griffe.Extension):
    """Point a second name of a method, as in `swapdims = swapaxes`, to the first."""

    def on_attribute_instance(self, *, attr: griffe.Attribute, **_: object) -> None:
        name = str(attr.value).removeprefix("TensorDict.")
        is_method = not name.startswith("_") and hasattr(TensorDictBase, name)
        if attr.docstring is None and is_method and attr.labels != {"instance-attribute"}:
            link = f"[`{name}`][tensordict.TensorDictBase.{name}]"
            attr.docstring = griffe.Docstring(f"The same as the method {link}.", parent=attr)
