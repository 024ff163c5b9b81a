"""The public names and signatures are those that are checked in, so that a break shows."""

import difflib

from api import surface


def test_public_names_and_signatures_are_as_pinned():
    pinned, found = surface.PIN.read_text(encoding="utf-8"), surface.render()
    changes = difflib.unified_diff(pinned.splitlines(), found.splitlines(), n=1, lineterm="")
    message = "\n".join([f"If these changes are meant, run `{surface.COMMAND}`.", *changes])
    assert pinned.splitlines() == found.splitlines(), message
