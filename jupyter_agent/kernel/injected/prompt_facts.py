"""What every prompt needs from the kernel, in one round trip.

This file is sent to the kernel as source, so it stands alone and keeps to Python 3.8.
"""

from __future__ import annotations

import contextlib
import sys
from typing import Any

from jupyter_agent.kernel.injected.background_work import has_background_work
from jupyter_agent.kernel.injected.inspection import collect_secret_values, list_variable_names
from jupyter_agent.kernel.injected.package_versions import find_package_versions
from jupyter_agent.kernel.injected.variable_version import get_kernel_version
from jupyter_agent.kernel.injected.working_directory import get_working_directory


def collect_prompt_facts(package_names: list[str]) -> dict[str, Any]:
    """Return `secrets`, `tools` and `has_background_work`.

    Unless they fail, add `packages`, `variable_names`, `version` and `directory`.
    """
    registry = sys.modules.get("jupyter_agent.tools.registry")
    facts: dict[str, Any] = {"has_background_work": True}
    # This comes first, since a thread could define a secret after the secrets were collected, and then end.
    with contextlib.suppress(Exception):
        facts["has_background_work"] = has_background_work()
    facts["secrets"] = collect_secret_values()
    facts["tools"] = getattr(registry, "descriptions", list)()
    # An error here, such as a deleted working directory, must not leave the secrets unredacted.
    with contextlib.suppress(Exception):
        facts["packages"] = find_package_versions(package_names)
        facts["variable_names"] = list_variable_names()
        facts["version"] = get_kernel_version()
        facts["directory"] = get_working_directory()
    return facts
