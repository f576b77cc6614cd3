"""Changes that the agent derives without the model must preserve the meaning of the code, or be refused."""

import pandas as pd
import pytest

from jupyter_agent.agent.code_blocks.diagnosis import JOIN_KEYS_PATTERN
from jupyter_agent.agent.code_blocks.renaming import Renamer
from jupyter_agent.agent.code_blocks.rerun_selection import complete_selection, select_modified_inputs
from jupyter_agent.agent.code_blocks.runner import NEW_VALUE_PATTERN
from jupyter_agent.kernel.injected import column_facts
from jupyter_agent.protocol import AgentError
from jupyter_agent.protocol.events import DERIVED_REPLY_MODEL
from jupyter_agent.workspace.notebook.document import Cell
from tests.agent.test_code_block_analysis import run_and_save_cells
from tests.agent.test_code_blocks import list_changes, reply_code, small_model  # noqa: F401
from tests.support.endpoint import reply_text
from tests.support.project import FIXED_SOURCE, get_last_prompt

pytestmark = pytest.mark.usefixtures("small_model")


def rename_source(source, is_bound=True):
    renamer = Renamer("src/user.py", ["import lib\nfrom other import lib as other_lib", source], "old")
    return renamer.rename_global("new", {"src.lib", "src.random", "tools"}, is_bound)[1]


@pytest.mark.parametrize(
    ("source", "expected_source"),
    [
        ("print('é', old(old))", "print('é', new(new))"),
        ("from lib import old, older", "from lib import new, older"),
        ("from lib import old as old_alias", "from lib import new as old_alias"),
        ("lib.old(frame.old, old=1)", "lib.new(frame.old, old=1)"),
        (
            "from other.lib import old as a\nother_lib.old()",
            "from other.lib import old as a\nother_lib.old()",
        ),
        ("class A:\n    old: int\n    def f(self): old()", "class A:\n    old: int\n    def f(self): new()"),
        ("def f(old=old):\n    return old", "def f(old=new):\n    return old"),
        ("def f():\n    old = 1\n    return old", "def f():\n    old = 1\n    return old"),
        ("[old for old in old()]", "[old for old in new()]"),
        ("@cache\ndef old():\n    return old()  # old", "@cache\ndef new():\n    return new()  # old"),
        ("__all__ = ['old']\nlabel = 'old'", "__all__ = ['new']\nlabel = 'old'"),
        ("%%time\n\n!ls\nf'{old()}'", "%%time\n\n!ls\nf'{new()}'"),
    ],
)
def test_rename_follows_scopes(source, expected_source):
    assert rename_source(source) == expected_source


@pytest.mark.parametrize(
    "template",
    [
        "%time x = NAME(1)\n%timeit -n 10 NAME()\n!echo old",
        "%%timeit -r 2 x = NAME()\nNAME(x % NAME)",
        "    x = NAME()  # old",
        'f"""old {NAME()}\n  old {NAME()!r} {NAME()}"""',
        "def f():\n    global NAME\n    NAME = 1",
        "try:\n    import fast\nexcept ImportError:\n    def NAME(): pass",
        "class A(NAME):\n    old = staticmethod(NAME)\n    other = old",
        "def f(old: NAME) -> NAME:\n    def g():\n        nonlocal old\n        return old",
        "def f():\n    from numpy import old\n    return old()",
        "def f():\n    try: pass\n    except OSError as old: print(old)",
        "def f(lib):\n    return lib.old()",
        "lib = importlib.reload(lib)\nlib.NAME(new=1)",
        "import random\nrandom.old()",
        "from .lib import NAME\nfrom ..lib import old as a\nfrom . import old as b",
        "__all__: list = ['NAME']\n__all__ += ['NAME']",
    ],
)
def test_rename_changes_exactly_the_references(template):
    assert rename_source(template.replace("NAME", "old")) == template.replace("NAME", "new")


def test_local_import_does_not_rename_an_unrelated_global():
    template = "old = 1\ndef f():\n    from lib import NAME\n    return NAME()"
    source = template.replace("NAME", "old")

    assert not Renamer("user.py", [source], "old").has_global_import({"lib"})
    assert rename_source(source, is_bound=False) == template.replace("NAME", "new")


@pytest.mark.parametrize("source", ["from numpy import old\nold()", "lib = load()\nlib.old()"])
def test_rename_of_an_ambiguous_name_is_refused(source):
    with pytest.raises(AgentError, match="more than one meaning"):
        rename_source(source)


def test_variable_rename_keeps_the_built_in_as_an_argument():
    renamer = Renamer("", ["print(sum, sum([1]), table.agg(sum))"], "sum")

    assert renamer.rename_variable("total") == ["print(total, sum([1]), table.agg(sum))"]


def test_rename_follows_star_imports_and_keeps_line_endings(project, agent, no_checks):
    project.write_file("tools/__init__.py", "from .text import *\n")
    project.write_file("tools/text.py", "\ufeffdef tidy(x):\r\n    return 'é', tidy\r\n")
    project.write_file("a, b.py", "from tools import tidy\n")
    project.write_notebook("analysis.ipynb", ["from tools import tidy", "tidy(1)"])

    agent.approve(agent.ask("/refactor rename tidy to clean").proposal.id)

    assert project.read_cell_sources() == ["from tools import clean", "clean(1)"]
    assert project.read_text("tools/text.py") == "\ufeffdef clean(x):\r\n    return 'é', clean\r\n"
    assert project.read_text("a, b.py") == "from tools import clean\n"


def test_rename_edits_a_paired_notebook_once(project, agent, no_checks):
    project.write_file("jupytext.toml", 'formats = "ipynb,py:percent"\n')
    project.write_file("analysis.py", "# %%\ndef tidy():\n    pass\n\n\n# %%\ntidy()\n")
    project.write_notebook("analysis.ipynb", ["def tidy():\n    pass", "tidy()"])

    agent.approve(agent.ask("/refactor rename tidy to clean").proposal.id)

    assert project.read_cell_sources() == ["def clean():\n    pass", "clean()"]
    assert "tidy" not in project.read_text("analysis.py")


def test_rename_beyond_max_tool_calls_proposes_nothing(project, agent):
    project.write_notebook("analysis.ipynb", ["def tidy(): pass", *["tidy()"] * 50])

    result = agent.ask("/refactor rename tidy to clean")

    assert result.proposal is None
    assert "needs 51 edits" in result.errors[0]


@pytest.mark.parametrize(
    ("source", "path", "reason"),
    [
        ("from datetime import datetime\ndef f(): return datetime.now()", "lib.py", "`datetime` has another"),
        ("def f(): return max(1, 2)", "lib.py", "`max` has another"),
        ("def min(): pass\ndef f(): return min()", "lib.py", "`min` has another"),
        ("from math import *\ndef f(): return sqrt(2)", "new.py", "`sqrt` is not a function"),
        ("def f():\n    !ls", "new.py", "valid only in a cell"),
        ("API_KEY = 'sk-proj-aB3dE5gH7jK9mN1pQ3sT5vW7'\ndef f(): return API_KEY", "new.py", "a secret"),
        ("def f(): pass", "statistics.py", "name of another module"),
        ("def f(): pass", "01_steps.py", "not a valid module name"),
    ],
)
def test_move_that_would_change_the_meaning_is_refused(project, agent, source, path, reason):
    project.write_file("lib.py", "import datetime\n\n\ndef max(x):\n    return -min(x)\n")
    project.write_notebook("analysis.ipynb", [source])

    result = agent.ask(f"/refactor move f to {path}")

    assert result.proposal is None
    assert reason in result.errors[0]


def test_move_adds_a_submodule_import_and_uses_the_notebooks_import_root(project, agent, no_checks):
    project.write_file("lib/helpers.py", "import xml\n\nSIZE = 1\n")
    imports = "import sys, xml.dom\nsys.path.append('lib')\nfrom helpers import SIZE"
    project.write_notebook("analysis.ipynb", [imports, "def f(): return xml.dom, sys, SIZE"])

    agent.approve(agent.ask("/refactor move f to lib/helpers.py").proposal.id)

    assert project.read_cell_sources()[1] == "from helpers import f"
    assert project.read_text("lib/helpers.py").endswith(
        "SIZE = 1\n\n\nimport sys\nimport xml.dom\n\n\ndef f(): return xml.dom, sys, SIZE\n"
    )


@pytest.mark.parametrize(
    ("sources", "expected_indexes"),
    [
        (["a = b = 1", "a += 1  # edited", "b = 5", "c = 1"], [0, 1, 2]),
        (["n = 0", "a = 1\nn += 1", "a += 1  # edited"], [0, 1, 2]),
        (["raw = [1]", "a = raw", "a[0] *= 2  # edited"], [0, 1, 2]),
        (["a = [1]", "a[0] *= 2  # edited", "m = max(a)", "a[0] -= m", "print(a)"], [0, 1, 2, 3]),
        (["p = 1", "a = [p]", "p = 2", "a[0] *= 2  # edited"], [0, 1, 2, 3]),
        (["a = [1]", "a[0] *= 2  # edited", "a.clear()  # never run"], [0, 1]),
        (["a = [1]", "a[0] *= 2  # edited\nboom"], [0, 1]),
        (["a = [1]", "b = 1  # edited\nboom\na[0] *= 2"], []),
        (["import pandas as pd", "pd.options.display.width = 9  # edited"], []),
    ],
)
def test_rerun_restores_every_variable_that_it_touches(sources, expected_indexes):
    traceback = ["Cell In[2], line 2\n----> 2 boom\n", "NameError: boom"]
    error = {"output_type": "error", "ename": "NameError", "evalue": "boom", "traceback": traceback}
    cells = [
        Cell(
            None,
            "code",
            source,
            None if "never" in source else 1,
            [error] * ("boom" in source),
            {},
            str(index),
        )
        for index, source in enumerate(sources)
    ]
    edited_cell = next(cell for cell in cells if "edited" in cell.source)

    handles = select_modified_inputs(cells, [edited_cell])

    selection = complete_selection(cells, {*handles, edited_cell.handle}) if handles else []
    assert list(map(int, selection)) == expected_indexes


def test_reload_runs_every_importer_and_applies_no_change_twice(project, kernel, model):
    project.write_file("rates.py", "RATE = 2\nFEE = 1\n")
    run_and_save_cells(
        project,
        kernel,
        "import rates\nrates.FEE = 7",
        "prices = [1]",
        "from rates import RATE",
        "prices[0] *= RATE",
    )
    model.queue_replies(reply_text("explain"), reply_text("You set it."))
    kernel.run_cell("%agent Why is FEE still 7?")
    project.write_file("rates.py", "RATE = 10\nFEE = 1\n")

    kernel.run_cell("%agent RATE is still 2")

    assert len(model.requests) == 2
    assert "Run c1, c2, c3, c4 in your kernel" in kernel.run_cell("%agent pending").text


@pytest.mark.parametrize("prompt", ["/tests double, to reproduce the bug", "/tests double(2) must be 5"])
def test_test_that_the_user_specified_is_not_rewritten(project, agent, model, prompt):
    project.write_file("src/stats.py", FIXED_SOURCE)
    project.write_file("src/sizes.py", "def double(n):\n    return 2 * n\n")
    model.queue_replies(reply_code("def test_a():\n    assert double(2) == 5"))

    result = agent.approve(agent.ask(prompt).proposal.id).answer

    assert result.proposal is None
    assert "left as they are" in result.text


def test_only_a_plain_equality_gets_the_actual_result(project, agent, model):
    project.write_file("src/stats.py", FIXED_SOURCE)
    project.write_file(
        "src/sizes.py",
        "import random\n\n\ndef double(n):\n    return n and 2 * n if n != -1 else random.randrange(0)\n",
    )
    model.queue_replies(
        reply_code(
            "def test_a():\n    assert double(2) == 5\n\n"
            "def test_b():\n    assert double(None) is not None\n\n"
            "def test_c():\n    for n in (1, 2):\n        assert double(n) == 3 * n\n\n"
            "@pytest.mark.parametrize('n', [1, 2])\ndef test_d(n):\n    assert double(n) == n\n\n"
            "def test_e():\n    assert double(-1) == 0"
        )
    )

    result = agent.approve(agent.ask("/tests double").proposal.id).answer

    assert "does not show that the code is right" in result.text
    assert list_changes(result)["tests/test_sizes.py"] == [
        "    # Recorded from the code's behavior, which may be wrong.",
        "    assert double(2) == 4",
    ]


@pytest.mark.parametrize(
    ("prompt", "is_new_value"),
    [
        ("Raise the fee to $5", True),
        ("Set VAT to the rate in the docs", True),
        ("Change the loop to a comprehension", False),
        ("Reduce memory by using categories", False),
        ("Set up logging to a file", False),
    ],
)
def test_only_a_new_value_lets_the_model_update_existing_tests(prompt, is_new_value):
    assert bool(NEW_VALUE_PATTERN.match(prompt)) is is_new_value


def test_table_facts_skip_subclasses_and_secret_columns(monkeypatch):
    class Table(pd.DataFrame):
        pass

    data = {"city": ["Oslo"], "password": ["Bergen"]}
    monkeypatch.setattr(column_facts, "get_namespace", lambda: {"a": pd.DataFrame(data), "b": Table(data)})

    assert column_facts.find_mentioned_values(["a", "b"], "oslo or bergen") == [("a", "city", "Oslo")]


def test_composite_key_is_not_checked_for_duplicates():
    assert JOIN_KEYS_PATTERN.findall("a.merge(b, on=['x', 'y']).merge(c, on=['z'])") == ["['z']"]


@pytest.mark.parametrize(
    ("path", "content", "share_data"),
    [
        ("rows.csv", "name\nZelda\n", "false"),
        ("rows.bin", "Zelda\0\0\0", "true"),
        ("rows.txt", "word " * 20_000 + "Zelda", "true"),
    ],
    ids=["private", "binary", "long"],
)
def test_named_file_is_withheld_or_truncated(project, model, monkeypatch, request, path, content, share_data):
    monkeypatch.setenv("JUPYTER_AGENT_SHARE_DATA", share_data)
    project.write_file(path, content)
    project.write_notebook("analysis.ipynb", ["limit = 1"])
    model.queue_replies(reply_text("edit"), reply_code("# Cell c1\nlimit = 12"))

    assert request.getfixturevalue("agent").ask(f"Use the limit in {path}").proposal
    assert "Zelda" not in str(model.requests)
    assert len(get_last_prompt(model)) < 2000


def test_derived_proposal_does_not_name_the_configured_model(project, agent, model):
    project.write_notebook("analysis.ipynb", ["def tidy():\n    pass", "tidy()"])

    proposal = agent.ask("/refactor rename tidy to clean").proposal

    assert not model.requests
    assert proposal.model == DERIVED_REPLY_MODEL
