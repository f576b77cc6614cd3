"""Previews, test results and package versions that come with a prompt, and each save a request."""

import json
import os
import sqlite3
import venv
from contextlib import closing
from importlib.metadata import version
from pathlib import Path

import pytest

from jupyter_agent.agent import failing_tests
from jupyter_agent.agent.context_parts import PromptContext
from jupyter_agent.agent.workflows import CHAT_WORKFLOW
from tests.support.endpoint import call_tool, reply_text
from tests.support.project import FIX_CALL, get_last_prompt, get_tool_results

SALES_CSV = "region;amount\n" + "".join(f"Zone{index};{index},5\n" for index in range(50))
TEST_RUN_HEADING = "has just run"


@pytest.fixture
def ask(agent, model):
    def send_prompt(prompt):
        model.queue_replies(reply_text("Seen."))
        agent.ask(prompt)
        return get_last_prompt(model)

    return send_prompt


@pytest.mark.parametrize(
    ("path", "prompt"),
    [
        ("sales.csv", "Plot sales.csv."),
        ("data/sales.csv", "load `data/sales.csv`, then plot"),
        ("data/raw/sales.csv", "what is in sales.csv?"),
        ("data/sales.csv", "what is in @sales.csv?"),
        ("Q1 sales (final).CSV", "open Q1 sales (final).CSV please"),
        ("sales.tsv", "请读取sales.tsv并画图"),
        ("exports/sales.jsonl", "pd.read_json('exports/sales.jsonl') fails"),
    ],
)
def test_named_data_file_is_previewed(project, ask, path, prompt):
    project.write_file(".gitignore", "data/\n")
    project.write_file(path, SALES_CSV)

    sent_prompt = ask(prompt)

    assert f"## {path}\n[lines 1-12 of 51]\nregion;amount\nZone0;0,5\n" in sent_prompt
    assert "Zone11" not in sent_prompt


@pytest.mark.parametrize(("encoding", "row_count"), [("utf-8-sig", 40), ("cp1252", 40), ("utf-16", 20_000)])
def test_csv_preview_profiles_rows_beyond_the_first_lines(project, ask, encoding, row_count):
    rows = [f"Köln;{index},5;plum-Tart" for index in range(row_count)]
    rows[30:33] = ["köln ;n/a;plum-Tart", "Köln;;plum-Tart", "Total"]
    project.write_file("sales.csv", "\r\n".join(["city;amount;password", *rows]).encode(encoding))

    sent_prompt = ask("clean sales.csv")

    assert ("Profile of all 40 rows" if row_count == 40 else "Profile of the first") in sent_prompt
    assert "except 1 without 3 fields (0 duplicate)" in sent_prompt
    assert "'city': 2 distinct ('Köln', 'köln ')" in sent_prompt
    assert "'amount': 1 empty" in sent_prompt
    assert "1 of them not numbers, such as 'n/a'" in sent_prompt
    assert "plum-Tart" not in sent_prompt


@pytest.mark.parametrize(
    "title_lines", [["Sales, 2026"], ["Report;;", ";;"], ["sep=;"], ["Source;till 4", "Date;2026-03-01", ""]]
)
def test_csv_header_is_found_below_a_title(project, ask, title_lines):
    rows = [f"Köln;{index},5;plum-Tart" for index in range(40)]
    project.write_file("sales.csv", "\n".join([*title_lines, "city;amount;password", *rows, ";;", " "]))

    sent_prompt = ask("clean sales.csv")

    assert f"all 40 rows below the probable header in row {len(title_lines) + 1} (0 duplicate)" in sent_prompt
    assert "'city': 1 distinct ('Köln')" in sent_prompt
    assert "plum-Tart" not in sent_prompt


def test_csv_header_may_lack_the_name_of_an_index(project, ask):
    project.write_file("cities.csv", "\n".join([",city", *(f"row{index},Köln" for index in range(40))]))

    assert "Profile of all 40 rows (0 duplicate)" in ask("clean cities.csv")


def test_refactor_reports_named_files_that_are_missing(ask):
    sent_prompt = ask("/refactor move code from src/stats.py to lib/new.py and stats.py.")

    assert (
        "\nlib/new.py does not exist. stats.py does not exist. With that name: src/stats.py.\n" in sent_prompt
    )


@pytest.mark.parametrize(
    ("prompt", "share_data"), [("query shop.db", True), ("query @shop.db", True), ("query shop.db", False)]
)
def test_named_database_is_previewed(project, ask, monkeypatch, prompt, share_data):
    monkeypatch.setenv("JUPYTER_AGENT_SHARE_DATA", str(share_data))
    with closing(sqlite3.connect(project.root / "shop.db")) as connection:
        connection.executescript("CREATE TABLE orders (city TEXT); INSERT INTO orders VALUES ('Oslo');")

    sent_prompt = ask(prompt)

    assert sent_prompt.count("## shop.db") == 1
    assert "orders" in sent_prompt
    assert ("Oslo" in sent_prompt) == share_data


def test_corrupt_data_file_does_not_block_prompt(project, ask):
    project.write_file("sales.parquet", b"\0\1" * 50)

    assert "## sales.parquet" not in ask("load sales.parquet")


def test_preview_is_sent_once_until_file_changes(project, ask):
    project.write_file("sales.csv", SALES_CSV)

    assert ask("compare sales.csv with ./sales.csv").count("Zone0") == 1
    assert "Zone0" not in ask("plot sales.csv")
    project.write_file("sales.csv", "city\nOslo\n")
    assert "Oslo" in ask("plot sales.csv")


def test_attached_data_file_is_not_also_previewed(project, ask):
    project.write_file("sales.csv", SALES_CSV)

    assert ask("plot @sales.csv").count("Zone0;") == 1


@pytest.mark.parametrize("settings", ['deny = ["sales.csv"]', "share_data = false"])
def test_withheld_file_is_not_previewed(project, agent, ask, settings):
    project.write_file("jupyter-agent.toml", settings)
    project.write_file("sales.csv", SALES_CSV)
    (project.root / "link.csv").symlink_to("sales.csv")

    assert "Zone" not in ask("plot sales.csv and link.csv")
    assert not [event for event in agent.events() if event.type == "notice"]


@pytest.mark.parametrize(
    "prompt", ["plot sales.csv", "plot old_sales.csv", "plot a/sales.csv.gz", "read ../outside.csv"]
)
def test_ambiguous_or_different_name_is_not_previewed(project, ask, prompt):
    for path in ("a/sales.csv", "b/sales.csv", "../outside.csv"):
        project.write_file(path, SALES_CSV)

    assert "Zone" not in ask(prompt)


@pytest.mark.parametrize("prompt", ["load users.csv", "load @users.csv"])
def test_preview_redacts_secret_column(project, ask, prompt):
    project.write_file("users.csv", "\ufeffname,password\r\nAda,plum-Tart-8812\r\n")

    sent_prompt = ask(prompt)

    assert "Ada" in sent_prompt
    assert "plum-Tart" not in sent_prompt


def test_failures_and_source_come_with_prompt(agent, model):
    model.queue_replies(FIX_CALL, reply_text("Fixed."))

    answer = agent.ask("make the failing tests pass")

    first_prompt = model.requests[0]["messages"][-1]["content"]
    assert "1 failed, 1 passed" in first_prompt
    assert "mid = len(xs) / 2" in first_prompt
    assert answer.proposal
    assert model.request_sizes[0] < 7000


@pytest.mark.parametrize(
    ("prompt", "expected_summary"),
    [
        ("/fix", "1 failed, 1 passed"),
        ("/fix the failing tests", "1 failed, 1 passed"),
        ("why does test_median fail?", "1 failed ("),
        ("make test_stats.py::test_median pass", "1 failed ("),
    ],
)
def test_prompt_selects_tests_to_run(ask, prompt, expected_summary):
    assert f"Not passed: {expected_summary}" in ask(prompt)


@pytest.mark.parametrize(
    ("settings", "variables", "prompt"),
    [
        ('[commands]\ntest = "pytest -x"', {}, "fix the tests"),
        ("", {"JUPYTER_AGENT_CHECKS": "off"}, "fix the tests"),
        ("", {}, "/explain why the tests fail"),
        ("", {}, "test_df is broken"),
    ],
)
def test_tests_do_not_run_unless_allowed(project, ask, monkeypatch, settings, variables, prompt):
    project.write_file("jupyter-agent.toml", settings)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)

    assert TEST_RUN_HEADING not in ask(prompt)


@pytest.mark.parametrize(
    ("prompt", "is_expected"),
    [
        ("Please get all of the unit tests to pass.", True),
        ("The tests are failing, can you look?", True),
        ("why do my tests fail", True),
        ("I renamed it; now the tests don’t pass", True),
        ("fix tests/test_stats.py", True),
        ("write tests that pass for median", False),
        ("add a test for the failing case", False),
        ("the t-test fails to reject the null", False),
        ("fix the test split", False),
        ("don't fix the failing tests", False),
        ("what happens if the tests fail?", False),
        ("where are the tests?", False),
        ("the tests pass, so add a plot", False),
        ("fix the tests without running them", False),
    ],
)
def test_only_request_about_failures_runs_tests(prompt, is_expected):
    assert failing_tests.is_requested(CHAT_WORKFLOW, prompt, PromptContext()) == is_expected


PRICING_SOURCE = """\
import functools

def round_cents(value):
    return round(value, 1)

@functools.cache
def add_tax(price):
    return round_cents(price * 1.255)

def unrelated():
    return 0

class Cart:
    @property
    def total(self):
        return self.sum_items()

    def sum_items(self):
        return 7
"""


@pytest.mark.parametrize(
    ("test_source", "expected_lines"),
    [
        (
            "from pricing import add_tax\ndef test_a():\n    assert add_tax(1) == 1.25",
            ["price * 1.255", "round(value, 1)"],
        ),
        (
            "import pricing\ndef test_a():\n    total = pricing.add_tax(1)\n    assert total == 0",
            ["price * 1.255"],
        ),
        (
            "import pricing, pytest\n@pytest.fixture\ndef cart(): return pricing.Cart()\n"
            "def test_a(cart):\n    assert cart.total == 0",
            ["return self.sum_items()", "return 7"],
        ),
        (
            "import pricing, unittest\nclass TestA(unittest.TestCase):\n"
            "    def test_a(self):\n        self.assertEqual(pricing.add_tax(1), 0)",
            ["price * 1.255"],
        ),
    ],
    ids=["function", "module", "fixture", "unittest"],
)
def test_failed_assertion_comes_with_source_under_test(project, agent, model, test_source, expected_lines):
    project.write_file("pricing.py", PRICING_SOURCE)
    project.write_file("tests/test_stats.py", test_source)

    report = get_tool_results(agent, model, call_tool("run_tests"))

    for expected_line in expected_lines:
        assert expected_line in report
    assert "unrelated" not in report


def test_source_under_test_is_redacted_and_shows_staged_edit(project, agent, model, monkeypatch):
    monkeypatch.setenv("JUPYTER_AGENT_TRY_FIRST", "files")
    project.write_file("client.py", 'def get_port():\n    password = "Winter2024!"\n    return 1\n')
    project.write_file(
        "tests/test_stats.py", "import client\ndef test_a():\n    assert client.get_port() == 3\n"
    )
    edit_call = call_tool("edit_file", path="client.py", old="return 1", new="return 2")
    model.queue_replies(edit_call + call_tool("run_tests"), reply_text("Stuck."), reply_text("Stuck."))

    agent.ask("change the port")

    assert "    return 2" in model.requests[1]["messages"][-1]["content"].partition("## client.py")[2]
    assert "Winter2024" not in json.dumps(model.requests)


def format_version(name):
    return f"{name} {'.'.join(version(name).split('.')[:2])}"


def test_packages_are_listed_once_and_first_request_stays_small(ask, model):
    assert format_version("pandas") in ask("hello")
    assert model.request_sizes[0] < 7000
    assert "pandas" not in ask("again")


def test_kernel_packages_are_listed_without_import_and_updated_after_install(kernel, model, tmp_path):
    model.queue_replies(reply_text("Seen."), reply_text("Seen."))
    kernel.run_cell(f"import sys; sys.path.insert(0, {str(tmp_path)!r})")
    kernel.run_cell("%agent hello")
    assert format_version("scikit-learn") in get_last_prompt(model)
    assert kernel.run_cell("{'pandas', 'sklearn'} & set(sys.modules)").text == "set()"

    (tmp_path / "xgboost_cpu-99.1.4.dist-info").mkdir()
    kernel.run_cell("%agent again")

    assert "xgboost 99.1" in get_last_prompt(model)


def test_working_directory_is_reported_when_it_changes(kernel, model):
    prompts = []
    for source in ("import os", "os.makedirs('a/b'); os.chdir('a/b')", "pass", "os.chdir('../..')"):
        model.queue_replies(reply_text("Seen."))
        kernel.run_cell(source)
        kernel.run_cell("%agent hello")
        prompts.append([line for line in get_last_prompt(model).splitlines() if "Code runs" in line])

    assert prompts == [
        [],
        ["Code runs in a/b/, so in code the project root is ../../"],
        [],
        ["Code runs in the project root."],
    ]


def test_without_kernel_packages_are_those_of_notebook_kernelspec(project, ask, tmp_path):
    venv.create(tmp_path / "env", symlinks=True)
    (next((tmp_path / "env").glob("lib/*/site-packages")) / "seaborn-0.13.2.dist-info").mkdir()
    kernel_directory = Path(os.environ["JUPYTER_DATA_DIR"], "kernels", "study")
    kernel_directory.mkdir(parents=True)
    (kernel_directory / "kernel.json").write_text(json.dumps({"argv": [str(tmp_path / "env/bin/python")]}))
    project.replace_text(
        "analysis.ipynb",
        '"metadata": {},\n "nbformat"',
        '"metadata": {"kernelspec": {"name": "study"}},\n "nbformat"',
    )

    assert "Data packages: seaborn 0.13. Not installed: pandas, numpy" in ask("hello")
