"""The background work that follows `%load_ext`, in a real kernel."""

import os
from pathlib import Path

import pytest

from tests.support.endpoint import reply_text
from tests.support.kernel import Kernel
from tests.support.lab import wait_until

# A cell would pause the preloader, so the tests observe it through files.
MARKER_SOURCE = """\
%load_ext jupyter_agent
def add_marker_step(path):
    import itertools, pathlib
    preloader = get_ipython().magics_manager.registry["AgentMagics"].preloader
    preloader._steps = itertools.chain(preloader._steps, [pathlib.Path(path).touch])
add_marker_step({path!r})
"""
# Endless steps, each of which holds a lock as an import does.
SETUP_SOURCE = """\
import itertools, os, threading, time, warnings
from pathlib import Path
%load_ext jupyter_agent
preloader = get_ipython().magics_manager.registry["AgentMagics"].preloader
step_lock, marker = threading.Lock(), Path({path!r})
def run_step():
    with step_lock:
        warnings.warn("A step warns.")
        marker.touch()
        time.sleep(0.05)
def is_preloading():
    return step_lock.locked() or "jupyter-agent-preload" in [thread.name for thread in threading.enumerate()]
preloader._steps = itertools.repeat(run_step)
"""
WATCH_SOURCE = """\
def report_finish():
    while not preloader.is_finished:
        time.sleep(0.01)
    marker.with_name("finished").touch()
threading.Thread(target=report_finish, daemon=True).start()
"""


@pytest.fixture
def marker(tmp_path):
    return tmp_path / "marker"


@pytest.fixture
def preloading_kernel(project, model, marker):
    with Kernel(project.root / "analysis.ipynb", load_extension=False) as kernel:
        assert kernel.run_cell(SETUP_SOURCE.format(path=str(marker))).status == "ok"
        wait_until(marker.exists)
        yield kernel


def test_preload_imports_engine_without_side_effects(project, model, marker):
    snapshot = project.take_snapshot()
    with Kernel(project.root / "analysis.ipynb", load_extension=False, cold_start=True) as kernel:
        load_execution = kernel.run_cell(MARKER_SOURCE.format(path=str(marker)))
        wait_until(marker.exists)

        state_source = "print('openai' in __import__('sys').modules, __import__('gc').isenabled())\n%who_ls"
        assert kernel.run_cell(state_source).text == "True True\n\n['add_marker_step']"
        assert load_execution.outputs == []
        assert project.take_snapshot() == snapshot
        assert list(Path(os.environ["JUPYTER_DATA_DIR"]).rglob("*")) == []
        assert model.requests == []

        model.queue_replies(reply_text("Hello."))
        assert "Hello." in kernel.run_cell("%agent hello").text


def test_no_step_runs_during_cell(preloading_kernel, marker):
    for source in [
        "print(is_preloading())",
        "get_ipython().run_cell('pass', store_history=True)\nimport asyncio\nawait asyncio.sleep(0)\n"
        "print(is_preloading())",
    ]:
        assert preloading_kernel.run_cell(source).text == "False\n"
        marker.unlink()
        wait_until(marker.exists)
    assert all("warns" not in execution.text for execution in preloading_kernel.executions.values())


@pytest.mark.skipif(not hasattr(os, "fork"), reason="Windows has no fork.")
def test_fork_from_thread_waits_for_step(preloading_kernel, tmp_path):
    result_path = tmp_path / "result"
    preloading_kernel.run_cell(f"""\
def fork_during_step():
    while not step_lock.locked():
        time.sleep(0.001)
    if not (pid := os.fork()):
        os._exit(step_lock.locked())
    Path({str(result_path)!r}).write_text(str(os.waitpid(pid, 0)[1]))
threading.Thread(target=fork_during_step).start()
""")

    wait_until(lambda: result_path.exists() and result_path.read_text())

    assert result_path.read_text() == "0"


@pytest.mark.parametrize("source", ["%unload_ext jupyter_agent", "%agent status"])
def test_preload_ends_at_unload_and_first_magic(preloading_kernel, source):
    assert preloading_kernel.run_cell(source).status == "ok"

    assert preloading_kernel.run_cell("print(preloader.is_finished, is_preloading())").text == "True False\n"


def test_preload_does_not_run_file_that_shadows_package(project, model, marker):
    project.write_file("openai.py", "")
    with Kernel(project.root / "analysis.ipynb", load_extension=False) as kernel:
        # The fork server has already imported the package.
        kernel.run_cell("import sys; sys.modules.pop('openai', None)")
        kernel.run_cell(SETUP_SOURCE.format(path=str(marker)) + WATCH_SOURCE)

        wait_until(lambda: marker.exists() or marker.with_name("finished").exists())

        assert not marker.exists()
