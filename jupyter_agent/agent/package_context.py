"""The data packages of the kernel's environment, so that the model does not import one that is missing."""

import asyncio
import json
import os
import sys
from contextlib import suppress
from pathlib import Path

from jupyter_core.paths import jupyter_path

from jupyter_agent.kernel.injected.package_versions import find_package_versions
from jupyter_agent.kernel.interface import NullKernel
from jupyter_agent.protocol import AgentError
from jupyter_agent.sandbox.interpreter_paths import get_interpreter_paths
from jupyter_agent.tools.base import ToolContext
from jupyter_agent.workspace.notebook.document import Notebook

# Models assume that these are installed, so their absence is stated too.
COMMON_PACKAGES = [
    *("pandas", "numpy", "scipy", "matplotlib", "seaborn", "plotly", "scikit-learn", "statsmodels"),
    *("xgboost", "polars", "pyarrow", "openpyxl"),
]
DATA_PACKAGES = [
    *COMMON_PACKAGES,
    *("duckdb", "sqlalchemy", "xarray", "dask", "pyspark", "geopandas", "altair", "bokeh", "lightgbm"),
    *("catboost", "torch", "tensorflow", "keras", "jax", "transformers", "optuna", "shap", "pymc", "sympy"),
    *("networkx", "numba", "spacy", "nltk", "opencv-python", "scikit-image", "h5py", "xlrd"),
]
REFRESH_TIMEOUT_SECONDS = 0.1


async def describe_packages(notebook: Notebook | None, tool_context: ToolContext, is_refresh: bool) -> str:
    """Return one line, or "" if the environment is unknown. A refresh does not wait for a busy kernel."""
    if notebook and notebook.language != "python":
        return ""
    kernel = tool_context.project.kernel
    try:
        if isinstance(kernel, NullKernel):
            kernel_name = notebook.kernel_name if notebook else ""
            versions = await asyncio.to_thread(_find_versions_on_disk, kernel_name, kernel.interpreter_path)
        elif (versions := tool_context.kernel_facts.pop("packages", None)) is None:
            async with asyncio.timeout(REFRESH_TIMEOUT_SECONDS if is_refresh else None):
                versions = await kernel.call_read_only(find_package_versions, DATA_PACKAGES)
    except (AgentError, TimeoutError):
        return ""
    installed_text = ", ".join(
        f"{name} {versions[name]}".strip() for name in DATA_PACKAGES if name in versions
    )
    missing_text = ", ".join(name for name in COMMON_PACKAGES if name not in versions)
    return f"Data packages: {installed_text or 'none'}." + f" Not installed: {missing_text}." * bool(
        missing_text
    )


def _find_versions_on_disk(kernel_name: str, default_interpreter: str) -> dict[str, str]:
    interpreter = _find_kernel_interpreter(kernel_name) or default_interpreter
    if interpreter == sys.executable:
        return find_package_versions(DATA_PACKAGES)
    site_directories = get_interpreter_paths(interpreter).site_directories
    return find_package_versions(DATA_PACKAGES, [str(directory) for directory in site_directories])


def _find_kernel_interpreter(kernel_name: str) -> str | None:
    """Return the Python of the installed kernelspec `kernel_name`. Importing jupyter_client would delay the prompt."""
    # The name comes from the notebook file, so it must not select a kernel.json outside Jupyter's directories.
    if not kernel_name[:1].isalnum() or Path(kernel_name).name != kernel_name:
        return None
    for directory in jupyter_path("kernels"):
        with suppress(OSError, ValueError, LookupError, TypeError):
            command = json.loads(Path(directory, kernel_name, "kernel.json").read_bytes())["argv"][0]
            return command if os.path.isabs(command) and Path(command).name.startswith("python") else None  # noqa: PTH117
    return None
