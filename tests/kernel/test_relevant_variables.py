"""The descriptions of live variables that accompany a prompt."""

import pandas as pd
import polars as pl
import pytest

from jupyter_agent.kernel.injected import relevant_variables
from jupyter_agent.kernel.injected.relevant_variables import describe_relevant_variables


@pytest.fixture
def describe_variables(run):
    def describe_values(share_data=True, **variables):
        run(**variables)
        reports = describe_relevant_variables([], list(variables), [], [], share_data)
        return "\n".join(line for report in reports for line in [*report["description"], *report["profile"]])

    return describe_values


@pytest.mark.parametrize("build_table", [pd.DataFrame, pl.DataFrame])
@pytest.mark.parametrize("share_data", [True, False])
def test_values_are_included_only_with_share_data(describe_variables, build_table, share_data):
    text = describe_variables(share_data, table=build_table({"city": ["Oslo"] * 9 + ["Rome"]}), limit=4711)

    assert "'city': 0 null, 2 distinct" in text
    assert [value in text for value in ("Oslo", "Rome", "4711")] == [share_data] * 3


def test_strings_and_secrets_are_withheld(describe_variables):
    text = describe_variables(
        answer="plum-Tart",
        items=["plum-Tart"],
        users=pd.DataFrame({"name": ["Ada"] * 4, "password": ["plum-Tart"] * 4}),
        settings=pd.DataFrame({"name": ["host", "db_password"], "value": ["example", "plum-Tart"]}),
        credentials=pd.DataFrame({"value": ["plum-Tart"] * 4}),
    )

    assert "'Ada'" in text
    assert "plum-Tart" not in text


@pytest.mark.parametrize(
    "build_table",
    [
        pd.DataFrame,
        pl.DataFrame,
        lambda columns: pd.DataFrame(columns).set_index("name"),
        lambda columns: pd.DataFrame(columns).set_index(["host", "name"]),
        lambda columns: pd.DataFrame(columns).set_index("name").assign(previous=columns["value"]),
    ],
)
def test_value_that_its_row_labels_as_secret_is_withheld(describe_variables, build_table):
    columns = {"host": ["a"] * 8, "name": ["db_password", "port"] * 4, "value": ["plum-Tart", "5432"] * 4}

    text = describe_variables(settings=build_table(columns))

    assert "'value': 0 null, 2 distinct" in text
    assert "plum-Tart" not in text


def test_subclass_methods_are_not_called(describe_variables):
    accessed_names = []

    class LoggedFrame(pd.DataFrame):
        @property
        def iloc(self):
            accessed_names.append("iloc")

    assert describe_variables(table=LoggedFrame({"x": [1, 2]})) == "LoggedFrame 2 × 1"
    assert not accessed_names


def test_profiles_share_one_size_limit(describe_variables, monkeypatch):
    monkeypatch.setattr(relevant_variables, "MAX_PROFILED_VALUES", 15)

    text = describe_variables(first=pd.DataFrame({"x": range(10)}), second=pd.DataFrame({"y": range(10)}))

    assert "'x': 0 null" in text
    assert "columns: 'y' int64" in text
    assert "'y': 0 null" not in text


def test_tables_that_the_prompt_concerns_come_first(run):
    run(count=3, other=pd.DataFrame({"x": [1]}), priced=pd.DataFrame({"Price": [1]}), named=pd.DataFrame())

    reports = describe_relevant_variables(["count", "named"], ["other", "priced"], ["price"], [], True)

    assert [report["name"] for report in reports] == ["named", "priced", "other", "count"]
