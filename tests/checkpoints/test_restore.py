"""Which variables an undo reverts, and which references it preserves."""

import asyncio
import sys

import pytest

from jupyter_agent.kernel.injected.variable_version import get_kernel_version

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="Checkpoints need Linux.")


@pytest.mark.parametrize(
    ("setup_source", "run_source", "condition"),
    [
        ("a = [1]; b = a; c = {'k': a}", "a.append(2)", "a == [1] and b is a is c['k']"),
        ("a = [1]; b = a", "b = list(a)", "b is a"),
        ("a = [1]; box = [a]", "box[0] = list(a)", "box[0] is a"),
        ("a = [[], []]; b = a[0]", "a.reverse()", "a[0] is b"),
        ("a = [({'k': []}, ())]; b = a[0][0]['k']", "b.append(1)", "b == [] and a[0][0]['k'] is b"),
        ("a = [1j, range(2), {frozenset('k')}]", "a.clear()", "a == [1j, range(2), {frozenset('k')}]"),
        ("import keyword; a = [keyword.kwlist]", "a.clear()", "a[0] is keyword.kwlist"),
        ("a = [1]; b = [1]", "b = a", "b is not a"),
        ("a = []; a.append(a)", "a.clear()", "a[0] is a"),
        ("a = [1]; b = a", "del a", "a is b"),
        ("a = [1]", "a = lambda: 0; b = 2", "a == [1] and 'b' not in globals()"),
        ("_private = [1]", "_private.clear()", "_private == [1]"),
        ("k = 1\ndef f(): return k", "def f(): return 0", "f() == 1 and f.__globals__ is globals()"),
        ("import functools\n@functools.cache\ndef f(): return 1", "def f(): return 0", "f() == 1"),
        ("class A: pass\na = A()", "class A: pass\na = None\n__import__('gc').collect()", "isinstance(a, A)"),
        ("class A: n = []\na = A()", "A.n.append(1); A.m = 2", "a.n == [] and not hasattr(a, 'm')"),
        ("class A:\n def f(self): return 1\na = A()", "A.f = lambda self: 2", "a.f() == 1"),
        ("class A: pass\na = A(); f = a.__repr__", "a.x = 1", "f.__self__ is a and not vars(a)"),
        ("import json as codec", "import pickle as codec", "codec.__name__ == 'json'"),
        ("from dataclasses import MISSING; a = [MISSING]", "a.clear()", "a[0] is MISSING"),
        (
            "import numpy as np; a = np.arange(6); v = a[:2]; t = a.reshape(2, 3).T",
            "a[5] = 9",
            "a[5] == 5 == t[2, 1] and np.shares_memory(a, v) and np.shares_memory(a, t)",
        ),
        (
            "import numpy as np; a = np.arange(6); v = a[::-2]",
            "v = None",
            "v.base is a and v.tolist() == [5, 3, 1]",
        ),
        (
            "import numpy as np, pandas as pd; a = [1]; df = pd.DataFrame({'x': [a]})",
            "a.append(2)",
            "df.x[0] is a and a == [1]",
        ),
        # Large enough to be split into several memory files, and not a whole number of pages.
        (
            "import numpy as np; a = np.arange(5_000_003)",
            "a[::1000] = -1",
            "np.array_equal(a, np.arange(5_000_003)) and a.flags.writeable",
        ),
    ],
)
def test_undo_restores_values_and_references(kernel, setup_source, run_source, condition):
    kernel.run_checked(setup_source)
    undo_run = kernel.run_approved(run_source)
    assert kernel.run_cell(f"bool({condition})").text != "True"

    report = undo_run()

    assert report.skipped == {}
    assert kernel.run_checked(f"bool({condition})") == "True"


def test_untouched_variables_keep_their_identity(kernel):
    kernel.run_checked("config = {'k': [1]}; model = [config['k']]; other = [2]")
    original_ids = kernel.evaluate_expression("id(config), id(config['k']), id(other)")

    report = kernel.run_approved("model.append(1)")()

    assert report.restored == ["model"]
    assert kernel.evaluate_expression("id(config), id(model[0]), id(other)") == original_ids


@pytest.mark.parametrize(
    "copy_expression",
    ["a.copy(deep=False)", "a[:]", "a.reset_index(drop=True)", "a.rename(columns=str)", "a[['x']]"],
)
@pytest.mark.parametrize("dtype", ["float64", "Int64", "category"])
def test_restored_frames_stay_independent(kernel, copy_expression, dtype):
    kernel.run_checked(
        f"import pandas as pd; a = pd.DataFrame({{'x': [1, 2]}}, dtype={dtype!r})\n"
        f"frames = [a, {copy_expression}]; del a"
    )
    kernel.run_approved("frames.clear()")()

    kernel.run_checked("frames[0].iloc[0, 0] = 2")

    assert kernel.evaluate_expression("int(frames[1].iloc[0, 0])") == 1


def test_reading_a_frame_after_the_run_does_not_prevent_its_restore(kernel):
    kernel.run_checked("import pandas as pd; df = pd.DataFrame({'x': [1, None, 3], 'y': list('abc')})")
    undo_run = kernel.run_approved("df.dropna(inplace=True)")
    kernel.run_checked(
        "top = df.head(1); axes = df.plot(); df.describe(); df.loc[0]; df.groupby('y').sum(); df"
    )

    report = undo_run()

    assert report.restored == ["df"]
    assert kernel.evaluate_expression("len(df), len(top)") == (3, 1)


def test_reading_a_groupby_after_the_run_does_not_prevent_the_restore(kernel):
    kernel.run_checked(
        "import pandas as pd; df = pd.DataFrame({'x': [1, 2, 3], 'y': list('aba')}); groups = df.groupby('y')"
    )
    undo_run = kernel.run_approved("df['x'] = 0")
    kernel.run_checked("groups.size(); groups.x.mean(); groups.describe(); groups.groups; list(groups)")

    report = undo_run()

    assert report.skipped == {}
    assert kernel.evaluate_expression("groups.x.sum().tolist()") == [4, 2]


def test_random_state_is_restored_for_consecutive_runs(kernel):
    draw_source = "random.random(), np.random.rand()"
    seed_source = "import random, numpy as np; random.seed(1); np.random.seed(1)"
    expected_text = kernel.run_checked(f"{seed_source}; {draw_source}")
    kernel.run_checked(seed_source)
    undo_first, undo_second = kernel.run_approved(draw_source), kernel.run_approved(draw_source)

    undo_second()
    report = undo_first()

    assert report.restored_state == ["the state of numpy.random", "the state of random"]
    assert kernel.run_checked(draw_source) == expected_text


def test_other_module_state_is_named(new_kernel):
    new_kernel.run_checked("import os, random, sys, matplotlib, pandas as pd")
    undo_run = new_kernel.run_approved(
        "random.seed(1); os.environ['REGION'] = 'north'; os.chdir('..'); sys.path.append('lib')\n"
        "pd.set_option('display.max_rows', 3); matplotlib.rcParams['font.size'] = 3"
    )
    new_kernel.run_checked("random.seed(2)")

    assert undo_run().skipped_state == [
        "environment variables",
        "matplotlib.rcParams",
        "pandas options",
        "sys.path",
        "the state of random",
        "the working directory",
    ]


def test_later_change_of_one_element_is_never_overwritten(kernel):
    kernel.run_checked("import numpy as np; a = np.zeros(3_000_000); view = a[:5]; count = 1")
    undo_run = kernel.run_approved("a += 1; count = 2; added = []")
    kernel.run_checked("a[1_700_001] = 7; added.append(1)")

    report = undo_run()

    assert report.restored == ["count"]
    assert report.skipped == dict.fromkeys(["a", "added", "view"], "changed after the run")
    assert kernel.evaluate_expression("a[1_700_000:1_700_002].tolist(), added") == ([1, 7], [1])


def test_later_alias_blocks_its_group_until_it_is_deleted(kernel):
    kernel.run_checked("a = [1]; b = 1")
    undo_run = kernel.run_approved("a.append(2); b = 2")
    kernel.run_checked("box = [a]")

    first_report = undo_run()
    kernel.run_checked("del box; b = 2")
    second_report = undo_run()

    assert first_report.skipped == {"a": "shares data with box: assigned after the run"}
    assert second_report.restored == ["a"]
    assert kernel.evaluate_expression("a, b") == ([1], 2)


def test_uncomparable_member_blocks_its_group(kernel):
    kernel.run_checked("a = [1]; rows = (row for row in a)")

    report = kernel.run_approved("a.append(2)")()

    assert report.skipped == {"a": "shares data with rows: a generator"}
    assert kernel.evaluate_expression("a") == [1, 2]


def test_object_of_a_module_is_named(kernel):
    (kernel.root / "registry.py").write_text("ITEMS = []\n")
    kernel.run_checked("from registry import ITEMS")

    report = kernel.run_approved("ITEMS.append(1)")()

    assert report.skipped == {"ITEMS": "belongs to the module registry"}


@pytest.mark.parametrize(
    ("method_source", "reason"),
    [
        ("def __reduce__(self): __import__('threading').Event().wait()", "pickling timed out"),
        ("def __reduce__(self): __import__('os')._exit(1)", "pickling crashed"),
        ("def __setstate__(self, state): raise KeyError", "KeyError while unpickling"),
    ],
)
def test_failing_value_is_named_and_the_others_are_restored(kernel, method_source, reason):
    kernel.run_checked(f"class Faulty:\n {method_source}\nfaulty = Faulty(); faulty.x = 1; last = 1")

    report = kernel.run_approved("faulty.x = 2; last = 2")()

    assert (report.skipped | report.uncompared) == {"faulty": reason}
    assert kernel.evaluate_expression("faulty.x, last") == (2, 1)


def test_written_and_deleted_files_are_named(kernel):
    (kernel.root / "data").mkdir()
    (kernel.root / "data" / "old.csv").touch()
    (kernel.root / "untouched.csv").touch()

    report = kernel.run_approved("!echo 1 > out.csv; rm data/old.csv")()

    assert report.files == ["data/", "out.csv"]


def test_user_cells_around_approved_cells_are_not_part_of_the_run(kernel):
    kernel.run_checked("first = second = before = between = after = 0")
    client = kernel.begin_run("first = 1")
    for source in ("before = 1", "first = 1", "between = 1"):
        kernel.run_checked(source)
    kernel.begin_run("first = second = 2", client)
    for source in ("first = second = 2", "after = 1"):
        kernel.run_checked(source)
    asyncio.run(client.end_run())

    asyncio.run(client.restore_variables())

    assert kernel.evaluate_expression("first, second, before, between, after") == (0, 0, 1, 1, 1)


def test_in_place_restore_changes_the_kernel_version(kernel):
    kernel.run_checked("class A: count = 1")
    undo_run = kernel.run_approved("A.count = 2")
    version = asyncio.run(kernel.call_on_main_thread(get_kernel_version))

    undo_run()

    assert asyncio.run(kernel.call_on_main_thread(get_kernel_version)) != version
