"""Dry runs and code runs in a spawned scratch kernel, on every sandbox backend."""

import asyncio
import shutil
import subprocess
import sys

import pytest

from jupyter_agent.kernel.interface import NullKernel
from jupyter_agent.sandbox import Policy
from jupyter_agent.scratch_kernel import backend_selection
from jupyter_agent.scratch_kernel.manager import ScratchKernelManager
from jupyter_agent.scratch_kernel.runner import CellSchedule, dry_run_cells
from tests.sandbox.backends import ALL_BACKENDS, get_backend, read_files, write_files
from tests.support.dry_run_kernel import DryRunKernel, get_abort_reason, get_dry_run_text

SETUP_SOURCE = """
import os, socket, sys
from pathlib import Path
import numpy as np, pandas as pd, polars as pl
sys.path.append(os.path.abspath("lib"))
os.chdir("analysis")
import pricing
orders = pl.DataFrame({"kind": ["a", "a", "b"], "price": [1, 2, 3]})
orders.group_by("kind").len()
df = pd.DataFrame({"price": [1.0, None, 3.0]})
array, count, data_path = np.zeros(2_000_000), 3, Path("../data.csv").resolve()
alias = array
"""


@pytest.fixture(scope="module")
def live(tmp_path_factory):
    root = tmp_path_factory.mktemp("project").resolve()
    files = {"lib/pricing.py": "RATE = 1\n", "analysis/notes.txt": "", "data.csv": "x\n1\n", ".env": "KEY=1"}
    write_files(root, files | {"private/b.csv": "x\n2\n"})
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SERVICE_TOKEN", "canary-in-the-environment")
        with DryRunKernel(root) as kernel:
            kernel.run_checked(SETUP_SOURCE)
            yield kernel


@pytest.fixture(params=ALL_BACKENDS)
async def sandbox(request):
    return await get_backend(request.param)


@pytest.fixture
def dry_run(live, sandbox, monkeypatch):
    monkeypatch.setattr(backend_selection, "BACKEND_NAMES", ("spawn",))

    async def dry_run_sources(*sources, **policy_options):
        policy = Policy(
            live.root, sys.executable, [live.root / ".env", live.root / "private"], **policy_options
        )
        cells = {f"c{number}": source for number, source in enumerate(sources, 1)}
        return await dry_run_cells(live, cells, policy, sandbox)

    return dry_run_sources


async def test_last_dependent_reports_its_files_after_a_slow_scan(live, monkeypatch):
    monkeypatch.setattr(backend_selection, "BACKEND_NAMES", ("spawn",))
    cells = {
        # The scan after this cell appears to take 1,000 s, so the next one is skipped.
        "c1": "import itertools, time; time.process_time = itertools.count(step=1000).__next__",
        "c2": "open('late.txt', 'w').close()",
    }

    result = await dry_run_cells(
        live, cells, Policy(live.root, sys.executable), None, CellSchedule({}, {"c2"})
    )

    assert result.files == ["analysis/late.txt"]


async def test_dry_run_reports_changes_and_makes_none(live, dry_run):
    project_files = read_files(live.root)

    result = await dry_run(
        "df = df.dropna(); array[1_234_567] = 1; total = pricing.RATE; del count",
        "df.to_csv('out.csv'); os.remove('notes.txt'); print(total, data_path.read_text().split())",
        overlay={"lib/pricing.py": b"RATE = 2\n"},
    )

    assert get_dry_run_text(result) == "2 ['x', '1']"
    assert sorted(result.variables) == [
        "alias: ndarray of 2,000,000, changed",
        "array: ndarray of 2,000,000, changed",
        "count: 3 → deleted",
        "df: 3 × 1 → 2 × 1",
        "total: new, 2",
    ]
    assert result.files == ["analysis/notes.txt (deleted)", "analysis/out.csv"]
    assert live.run_checked("len(df), int(array.sum()), count") == "(3, 0, 3)"
    assert read_files(live.root) == project_files


async def test_outputs_are_captured_as_in_a_notebook(dry_run):
    result = await dry_run(
        "!echo shell\ndisplay(df)",
        "%matplotlib inline\nimport matplotlib.pyplot as plt\nplt.plot([1, 2]);",
        "import asyncio; await asyncio.sleep(0, 'awaited')",
        "1 / 0",
    )

    shell_output, table, plot, value, error = [output for cell in result.cells for output in cell.outputs]
    assert shell_output["text"].strip() == "shell"
    assert "<table" in table["data"]["text/html"]
    assert plot["data"]["image/png"].startswith("iVBOR")
    assert value["data"]["text/plain"] == "'awaited'"
    assert error["ename"] == "ZeroDivisionError"


@pytest.mark.parametrize(
    ("source", "kind", "name"),
    [
        ("open('../.env').read()", "denied", ".env"),
        ("import glob; glob.glob('../private/*')", "denied", "private"),
        ("try: open(OUTSIDE)\nexcept OSError: pass", "outside", "OUTSIDE"),
        ("subprocess.run([sys.executable, '-c', f'open({OUTSIDE!r})'])", "outside", "OUTSIDE"),
        ("os.getenv('SERVICE_TOKEN')", "variable", "SERVICE_TOKEN"),
        ("sys.audit('socket.getaddrinfo', 'no-lookup-is-made.invalid')", "network", ""),
    ],
)
async def test_hidden_input_is_reported(dry_run, sandbox, tmp_path, source, kind, name):
    if not sandbox.confined and kind in ("outside", "network"):
        pytest.skip("nothing hides these from an unconfined process")
    (outside_path := tmp_path.resolve() / "table.csv").write_text("x")

    result = await dry_run(f"import subprocess; OUTSIDE = {str(outside_path)!r}\n{source}")

    assert get_abort_reason(result)
    assert [(hidden_input.kind, hidden_input.name) for hidden_input in result.hidden_inputs] == [
        (kind, name.replace("OUTSIDE", str(outside_path)))
    ]


@pytest.mark.slow
@pytest.mark.parametrize("sandbox", ["landlock"], indirect=True)
@pytest.mark.parametrize(
    "source",
    [
        "data_path.write_text('changed')",
        "Path('../data.csv').write_text('x\\n2\\n'); data_path.read_text()",
        "pl.DataFrame({'x': [1]}).write_csv(data_path)",
    ],
)
async def test_absolute_path_never_gives_outdated_content_in_a_copy(dry_run, source):
    assert "use a relative path" in get_abort_reason(await dry_run(source))


@pytest.mark.parametrize(
    "sandbox", ["namespaces", pytest.param("landlock", marks=pytest.mark.slow)], indirect=True
)
async def test_polars_runs_after_its_thread_pool_was_used(live, sandbox):
    cells = {"c1": "orders = orders.group_by('kind').sum().sort('kind'); orders['price'].to_list()"}

    result = await dry_run_cells(live, cells, Policy(live.root, sys.executable), sandbox)

    assert get_dry_run_text(result) == "[3, 3]"
    assert result.variables == ["orders: 3 × 2 → 2 × 2"]


async def test_without_kernel_state_lasts_until_crash_or_timeout(sandbox, tmp_path):
    # A project's module must not replace one that the scratch kernel needs.
    write_files(tmp_path, {"helper.py": "VALUE = 41", "socket.py": "raise SystemExit"})
    manager = ScratchKernelManager()

    async def run_code(code, timeout=60):
        policy = Policy(tmp_path, sys.executable, timeout=timeout)
        return await manager.run_code(code, NullKernel(), sandbox, policy)

    try:
        await run_code("from helper import VALUE")
        assert (await run_code("VALUE + 1")).outputs[0]["data"]["text/plain"] == "42"
        crashed_run = await run_code("import os; print('started'); os._exit(3)")
        assert "exit code 3" in " ".join(crashed_run.notes)
        assert [output["text"] for output in crashed_run.outputs] == ["started\n"]
        assert (await run_code("VALUE")).outputs[0]["ename"] == "NameError"
        assert "after 0.5 s" in " ".join((await run_code("while True: pass", timeout=0.5)).notes)
    finally:
        await manager.close()


def find_older_python():
    """Return the oldest supported interpreter that is installed, or else the current one."""
    for version in ("3.9", "3.10"):
        result = subprocess.run(
            ["uv", "python", "find", "--no-project", version], capture_output=True, text=True
        )
        if result.returncode == 0:
            return result.stdout.strip()
    return sys.executable


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("uv"), reason="the kernel's environment is created with uv")
async def test_kernel_without_this_package_or_cloudpickle(tmp_path, monkeypatch):
    python = tmp_path / "environment/bin/python"
    for arguments in (
        ["venv", "-p", find_older_python(), python.parents[1]],
        ["pip", "install", "-p", python, "ipykernel"],
    ):
        await asyncio.to_thread(subprocess.run, ["uv", *arguments, "-q"], check=True)
    subprocess.run([python, "-m", "ipykernel", "install", "--prefix", tmp_path], check=True)
    monkeypatch.setenv("JUPYTER_PATH", str(tmp_path / "share/jupyter"))
    monkeypatch.delenv("PYTHONPATH", raising=False)
    (root := tmp_path / "project").mkdir()
    with DryRunKernel(root) as kernel:
        kernel.run_checked(
            "import importlib.util; rate, prices = 2, [1]; double = lambda price: price * rate"
        )
        assert kernel.run_checked("[*map(importlib.util.find_spec, ['jupyter_agent', 'cloudpickle'])]") == (
            "[None, None]"
        )

        result = await kernel.dry_run_sources("prices.append(double(4)); prices", "!echo shell", "1 / 0")

    assert result.cells[0].outputs[0]["data"]["text/plain"] == "[1, 8]"
    assert result.cells[1].outputs[0]["text"].strip() == "shell"
    assert result.cells[2].outputs[0]["ename"] == "ZeroDivisionError"
    assert result.variables == ["prices: list of 1 → list of 2"]
