"""The exact comparison of two frames."""

import pandas as pd
import polars as pl
import pytest

from jupyter_agent.scratch_kernel.child.frame_diff import compare_frames, take_snapshot

COLUMNS = {"id": [1, 2, 3], "price": [1.5, None, 3.0]}


@pytest.mark.parametrize("library", [pd, pl])
@pytest.mark.parametrize(
    ("new_columns", "expected_summary", "expected_subjects"),
    [
        (COLUMNS, "", []),
        ({"id": [1, 3], "price": [1.5, 3.0]}, "3 → 2 rows", ["rows", "price: nulls"]),
        ({"id": [1, 2, 3], "tax": [0, 0, 0]}, "gains column tax, loses column price", ["tax", "price"]),
        (COLUMNS | {"id": [1.0, 2.0, 3.0]}, "dtype changes in column id", ["id: dtype"]),
        (COLUMNS | {"id": [1, 5, 6]}, "values change in column id", ["id: 2 differ, first in row 1"]),
        (dict(reversed(COLUMNS.items())), "columns reordered", ["column order"]),
    ],
)
def test_difference_is_described(library, new_columns, expected_summary, expected_subjects):
    summary, rows = compare_frames(library.DataFrame(COLUMNS), library.DataFrame(new_columns))
    assert summary == expected_summary
    assert [row[0] for row in rows] == expected_subjects


@pytest.mark.parametrize("library", [pd, pl])
def test_one_value_changed_in_place_is_found_in_a_large_frame(library):
    frame = library.DataFrame({"value": range(1_000_000)})
    snapshot = take_snapshot(frame)
    (frame.loc if library is pd else frame)[654_321, "value"] = -1
    assert compare_frames(snapshot, frame)[1] == [["value: 1 differs, first in row 654,321", "654321", "-1"]]


def test_views_that_start_at_the_same_address_are_compared():
    values = pd.Series([1, 2, 3]).to_numpy()
    old_frame, new_frame = (pd.DataFrame({"a": view}, copy=False) for view in (values[:2], values[::2]))
    assert compare_frames(old_frame, new_frame)[1] == [["a: 1 differs, first in row 1", "2", "3"]]


def test_equal_values_with_different_bits_do_not_differ():
    assert compare_frames(pd.DataFrame({"a": [0.0]}), pd.DataFrame({"a": [-0.0]})) == ("", [])


def test_values_of_a_secret_column_are_withheld():
    _, rows = compare_frames(pd.DataFrame({"password": ["old"]}), pd.DataFrame({"password": ["new"]}))
    assert rows[0][1:] == ["<withheld>", "<withheld>"]


def test_duplicate_labels_nullable_values_and_the_index_are_compared():
    old_frame = pd.DataFrame([[1, None]], columns=["a", "a"], dtype="Int64")
    new_frame = pd.DataFrame([[1, 2]], columns=["a", "a"], index=[7], dtype="Int64")
    assert compare_frames(old_frame, new_frame)[0] == "index changes, values change in column a"
