"""Imports the types of the `openai` package on first use.

`import openai` loads over 500 modules through `openai.types` and `openai.lib`, which would take a third of a command's
time. The HTTP client uses none of them. Only the command line installs this import hook, since the process of a
kernel, a server or a script belongs to the user.
"""

import re
import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any


class _LazyPackageLoader(SourceFileLoader):
    """Loads a package whose `__init__.py` re-exports the names of its modules."""

    def exec_module(self, module: ModuleType) -> None:
        def load_attribute(name: str) -> Any:
            export_pattern = (
                rf"^from \.(\w+) import (?:\([^)]*?|[^(\n]*?)\b{re.escape(name)} as {re.escape(name)}\b"
            )
            if match := re.search(export_pattern, self.get_source(self.name) or "", re.MULTILINE):
                return getattr(import_module(f"{self.name}.{match[1]}"), name)
            # For `from . import name` in one of the package's modules, which `__init__.py` would import circularly.
            if PathFinder.find_spec(f"{self.name}.{name}", module.__path__):
                return import_module(f"{self.name}.{name}")
            # Any other name, such as `__all__` in a star import, needs the complete package.
            vars(module).pop("__getattr__", None)
            SourceFileLoader.exec_module(self, module)
            return getattr(module, name)

        vars(module)["__getattr__"] = load_attribute


class _TypePackageFinder:
    @staticmethod
    def find_spec(
        name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != "openai.lib" and not f"{name}.".startswith("openai.types."):
            return None
        spec = PathFinder.find_spec(name, path, target)
        if spec and isinstance(spec.loader, SourceFileLoader) and spec.loader.is_package(name):
            spec.loader = _LazyPackageLoader(name, spec.loader.path)
        return spec


def defer_openai_types() -> None:
    sys.meta_path.insert(0, _TypePackageFinder)
