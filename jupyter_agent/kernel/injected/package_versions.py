"""Reads package versions from the names of their metadata directories, so that no package is imported.

This file is sent to the kernel as source, so it stands alone and keeps to Python 3.8.
"""

from __future__ import annotations

import contextlib
import os
import re
import sys

METADATA_PATTERN = re.compile(
    r"(\w+?)(?:_(?:binary|lts_cpu|cpu|gpu|headless|macos))?(?:-(\d+(?:\.\d+)?).*)?\.(?:dist|egg)-info"
)


def find_package_versions(names: list[str], directories: list[str] | None = None) -> dict[str, str]:
    """Map each installed distribution among `names` to its major and minor version, or to "" if that is unknown.

    `directories` defaults to the import path.
    """
    versions: dict[str, str] = {}
    names_by_key = {name.replace("-", "_"): name for name in names}
    prefixes = {key[:2] for key in names_by_key}
    for directory in filter(None, sys.path if directories is None else directories):
        with contextlib.suppress(OSError, TypeError, ValueError):
            for entry in os.listdir(directory):  # noqa: PTH208 (Path objects would triple the cost)
                if entry[:2].lower() not in prefixes:
                    continue
                match = METADATA_PATTERN.fullmatch(entry.lower()) if entry.endswith("-info") else None
                # A package that was copied or built in place has no metadata directory.
                name = names_by_key.get(match[1] if match else entry)
                if name and not versions.get(name):
                    versions[name] = (match and match[2]) or ""
    return versions
