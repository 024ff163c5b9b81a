"""Gives the distribution `tensordict` the metadata and the files of `tensordict-xp`."""

import re
import tomllib
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from hatchling.metadata.plugin.interface import MetadataHookInterface

CHECKOUT = Path(__file__).resolve().parents[2]
MAIN = tomllib.loads((CHECKOUT / "pyproject.toml").read_text(encoding="utf-8"))


class CopyMetadata(MetadataHookInterface):
    """Fills in the dynamic fields."""

    def update(self, metadata: dict[str, Any]) -> None:
        for field in metadata["dynamic"]:
            if field != "version":
                metadata[field] = MAIN["project"][field]
        source = (CHECKOUT / MAIN["tool"]["hatch"]["version"]["path"]).read_text(encoding="utf-8")
        (version,) = re.findall(r'^__version__ = "(.+)"', source, re.MULTILINE)
        # Users and tensordict/_clash.py recognise this build by the suffix.
        metadata["version"] = f"{version}+xp"


class IncludePackages(BuildHookInterface):
    """Adds the packages and the licence, which lie outside this folder."""

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        build_data["extra_metadata"][str(CHECKOUT / "LICENSE")] = "LICENSE"
        if version == "editable":  # `dev-mode-dirs` points at the packages instead.
            return
        for package in MAIN["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]:
            build_data["force_include"][str(CHECKOUT / package)] = Path(package).name
