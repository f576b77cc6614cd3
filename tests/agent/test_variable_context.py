"""A prompt brings the live variables that it concerns, and a later prompt repeats neither them nor a cell's source."""

from tests.support.endpoint import call_tool, reply_text
from tests.support.project import build_code_cell, get_last_prompt

TABLE_SOURCE = (
    "import pandas as pd\norders = pd.DataFrame({'region': ['north'] * 9 + ['N' + 'orth '], 'units': None})"
)


def test_table_is_described_once_until_it_changes(kernel, model):
    def ask(prompt):
        model.queue_replies(reply_text("Seen."))
        kernel.run_cell(f"%agent {prompt}")
        return get_last_prompt(model)

    kernel.run_cell(TABLE_SOURCE)
    kernel.run_cell("globals()['un' + 'related'] = pd.DataFrame({'x': [1]})")

    first_prompt = ask("which region has the most orders?")
    assert "orders: DataFrame 10 × 2" in first_prompt
    assert "'region': 2 distinct ('North ', 'north')" in first_prompt
    assert "'units': 10 null" in first_prompt
    assert "unrelated: " not in first_prompt
    assert model.request_sizes[0] < 7000
    assert "orders: " not in ask("and the fewest orders?")
    kernel.run_cell("orders['price'] = 2.5")
    assert "'price' float64" in ask("now?")
    kernel.run_cell("orders.loc[9, 'region'] = 'north'")
    assert "'region': 1 distinct ('north')" in ask("is it clean?")

    kernel.run_cell("wide = pd.DataFrame({f'column_{index}' * 5: range(3) for index in range(500)})")
    assert len(ask("plot wide")) < 4000


def test_csv_profile_omits_a_value_that_its_row_labels_as_secret(project, agent, model):
    rows = [f"limit_{index},{index},{index}" for index in range(20)]
    project.write_file("settings.csv", "\n".join(["name,value,rank", *rows, "db_password,plum-Tart,last"]))
    model.queue_replies(reply_text("Seen."))

    agent.ask("look at settings.csv")

    assert "such as 'last'" in get_last_prompt(model)
    assert "plum-Tart" not in get_last_prompt(model)


def test_outline_repeats_a_source_only_if_it_changed(project, agent, model, no_checks):
    def ask(*replies):
        model.queue_replies(*replies, reply_text("Seen."))
        return agent.ask("continue")

    source, inserted_source = "total = sum(range(100))", "average = total / 100"
    project.write_notebook("analysis.ipynb", [source])
    agent.approve(ask(call_tool("insert_cell", source=inserted_source)).proposal.id)
    ask()
    assert "## c2 [ ]\n[same source]" in get_last_prompt(model)

    project.write_notebook("analysis.ipynb", [build_code_cell(source, 7)])
    ask()
    assert "## c1 [7]\n[same source]" in get_last_prompt(model)

    project.write_notebook("analysis.ipynb", [build_code_cell(source + " + 1", 7)])
    ask()
    assert f"## c1 [7]\n{source} + 1" in get_last_prompt(model)
