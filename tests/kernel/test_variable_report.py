"""The profiles and schemas that `inspect_variables` reports, on real objects of each library."""

import contextlib
import random
import sqlite3
import threading

import dask
import dask.array
import dask.dataframe
import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import sqlalchemy
import sqlalchemy.orm
import xarray

from jupyter_agent.kernel.injected import data_profile
from jupyter_agent.kernel.injected.variable_report import report_variable

CONSTRUCTORS = {"pandas": pd.DataFrame, "polars": pl.DataFrame, "arrow": pa.table}
each_library = pytest.mark.parametrize("build_table", CONSTRUCTORS.values(), ids=CONSTRUCTORS)


@pytest.fixture
def report(run):
    def get_report(value, share_data=True, timeout_seconds=120):
        run(value=value)
        return report_variable("value", share_data, timeout_seconds)["text"]

    return get_report


@pytest.fixture
def small_samples(monkeypatch):
    monkeypatch.setattr(data_profile, "MAX_UNSAMPLED_ROWS", 1000)
    monkeypatch.setattr(data_profile, "SAMPLE_SIZE", 100)


@each_library
def test_profile_matches_a_direct_count(report, build_table):
    generator = random.Random(1)
    for _ in range(10):
        row_count = generator.randint(1, 40)
        numbers = [1.5] + [generator.choice([None, -2.0, 1.5, 7.0]) for _ in range(row_count)]
        words = ["a"] + [generator.choice([None, "a", "b"]) for _ in range(row_count)]
        values = set(numbers) - {None}

        lines = report(build_table({"x": numbers, "word": words})).split("\n")

        assert lines[-4:-1] == [
            f"profile of all {row_count + 1} rows:",
            f"duplicate rows: {row_count + 1 - len(set(zip(numbers, words, strict=True)))}",
            f"'x': {numbers.count(None)} null, {len(values)} distinct, {min(values)} to {max(values)}",
        ]
        distinct_words, null_count = sorted(set(words) - {None}), words.count(None)
        is_listed = 2 * len(distinct_words) <= len(words) - null_count
        listing = f" ({', '.join(map(repr, distinct_words))})" * is_listed
        assert lines[-1] == f"'word': {null_count} null, {len(distinct_words)} distinct{listing}"


@pytest.mark.parametrize("build_table", [pl.DataFrame, pa.table])
def test_nan_is_counted_apart_from_null(report, build_table):
    assert "'x': 1 null, 1 NaN, 1 distinct, 2.0 to 2.0" in report(build_table({"x": [None, np.nan, 2.0]}))


@each_library
def test_sample_gives_only_lower_bounds_and_rare_values_are_found(report, build_table, small_samples):
    numbers = [float(number) for number in range(5000)]
    numbers[1234], numbers[2345], numbers[3456] = None, -9.0, 0.0

    text = report(build_table({"x": numbers, "y": [1] * 5000}))

    assert "random sample of 100 of 5,000 rows" in text
    assert "'x': 1 null, ≥100 distinct, -9.0 to 4999.0" in text
    assert "'y': 0 null, ≥1 distinct" in text
    assert "duplicate rows: unknown" in text


def test_sampling_starts_above_one_million_rows_and_preserves_random_state(report):
    states = random.getstate(), str(np.random.get_state())

    assert "profile of all 1,000,000 rows" in report(pd.Series(np.zeros(1_000_000)))
    assert "sample of 100,000 of 1,000,001 rows" in report(pd.Series(np.zeros(1_000_001)))
    assert (random.getstate(), str(np.random.get_state())) == states


def test_huge_array_is_only_sampled(report):
    text = report(np.broadcast_to(np.float64(1), (10**7, 10**4)))
    assert text.endswith("values: ≥0 null, ≥1 distinct, sampled 1.0 to 1.0")


def test_numpy_arrays_are_profiled(report):
    assert report(np.array([[1, np.nan], [3, 3]])).endswith("values: 1 null, 2 distinct, 1.0 to 3.0")
    assert report(np.ma.masked_equal([1, 99, 2], 99)).endswith("values: 1 null, 2 distinct, 1 to 2")
    assert report(np.array([None, "a", 1], dtype=object)).endswith("values: 1 null, types int/str")
    assert "duplicate rows: 1" in report(np.array([(1, "a"), (1, "a"), (1, "b")], dtype="i4,U1"))


def test_irregular_frames_are_profiled_without_user_code(report):
    calls = []
    cell = type("Cell", (), {"__hash__": calls.append, "__eq__": lambda *pair: calls.append(pair)})()
    frame = pd.DataFrame([[1, "1", [1], cell], [1, 1, [1], cell]], columns=["a", "a", "tags", "cell"])
    frame.index = pd.MultiIndex.from_tuples([("x", 1), ("x", 1)], names=["shop", "day"])

    assert report(frame).split("\n")[-8:] == [
        "duplicate rows: 0",
        "duplicate index labels: 1",
        "index 'shop': 0 null, 1 distinct",
        "index 'day': 0 null, 1 distinct, 1 to 1",
        "'a': 0 null, 1 distinct, 1 to 1",
        "'a': 0 null, 2 distinct, types int/str",
        "'tags': 0 null, types list",
        "'cell': 0 null, types Cell",
    ]
    assert "duplicate rows: not counted" in report(frame[["tags", "cell"]].assign(n=1))
    assert calls == []


def test_wide_frame_makes_no_claim_about_unprofiled_columns(report):
    frame = pd.DataFrame(np.zeros((2, 20_000)))
    frame.iloc[0, -1] = 1

    text = report(frame)

    assert "duplicate rows: not counted" in text
    assert text.endswith("… 19,900 more columns not profiled")
    assert len(text) < 10_000


@each_library
def test_no_range_is_reported_without_share_data_or_for_a_secret(report, build_table):
    table = build_table({"born": [1815, 1816], "password": [424242, 424243]})

    assert "1815" not in report(table, share_data=False)
    assert "'born': 0 null, 2 distinct" in report(table, share_data=False)
    assert "42424" not in report(table)


def test_secret_level_of_a_multiindex_is_withheld(report):
    frame = pd.DataFrame({"user": ["ada"], "password": [424242], "n": [1]})

    assert "424242" not in report(frame.set_index(["user", "password"]))
    assert "424242" not in report(frame.set_index(["user", "password"]).index)
    assert "424242" not in report(frame.groupby("user").agg(["max"]))


def test_dask_objects_are_described_without_computation(report):
    scheduled_graphs = []

    def record_graph(graph, keys, **options):
        scheduled_graphs.append(graph)
        return dask.get(graph, keys, **options)

    frame = dask.dataframe.from_pandas(pd.DataFrame({"a": [3, 1, 2, 0], "b": 0.5}), npartitions=2)
    array = dask.array.ones((4, 6), chunks=2)
    dataset = xarray.Dataset({"heat": (("x", "y"), array, {"units": "K"})}, coords={"x": [5, 6, 7, 8]})
    with dask.config.set(scheduler=record_graph):
        assert "columns: 'b' float64" in report(frame.set_index("a"))
        assert "columns: 'a' int64" in report(frame.a)
        assert "shape: (4, 6), dtype: float64" in report(array)
        assert "shape: (unknown)" in report(array[array > 0])
        assert report(dataset).split("\n")[1:] == [
            "dimensions: x 4, y 6",
            "'heat' (x, y) float64, lazy, not computed, units 'K'",
            "'x' (x) int64, coordinate, first 5, last 8",
        ]
        assert "'x' (x) int64, coordinate\n" in report(dataset.heat, share_data=False) + "\n"
        assert scheduled_graphs == []
        array.compute()
    assert scheduled_graphs


def test_polars_plan_is_described_without_calling_its_functions(report):
    calls = []
    plan = pl.LazyFrame({"a": [1]})

    assert "columns: 'a' Int64, 'e' Enum" in report(plan.with_columns(e=pl.lit("x").cast(pl.Enum(["x"]))))
    assert "columns: 'a' Int64" in report(plan.map_batches(calls.append))
    assert "columns: unknown" in report(plan.select(pl.col("a").map_elements(calls.append)))
    assert "columns: unknown" in report(plan.pipe_with_schema(lambda *arguments: calls.append(arguments)))
    assert calls == []


def test_arrow_reader_is_not_advanced(report):
    reader = pa.table({"a": [1, 2]}).to_reader()
    assert "columns: 'a' int64" in report(reader)
    assert reader.read_all().num_rows == 2


def test_duckdb_pending_result_and_transaction_are_preserved(report):
    with duckdb.connect() as connection:
        connection.execute("CREATE TABLE t AS SELECT range AS a, 'x'::ENUM('x') AS e FROM range(5000)")
        relation = connection.sql("SELECT a, error('computed')::INT AS b FROM t")
        connection.execute("BEGIN; DELETE FROM t WHERE a = 0")
        connection.execute("SELECT a FROM t")

        assert "table 't', about 5,000 rows\ncolumns: 'a' BIGINT, 'e' ENUM\n" in report(connection)
        assert "columns: 'a' BIGINT, 'b' INTEGER" in report(relation)
        assert len(connection.fetchall()) == 4999
        assert connection.execute("ROLLBACK; SELECT count(*) FROM t").fetchall() == [(5000,)]


@pytest.mark.parametrize("is_in_memory", [True, False])
def test_sqlite_pending_rows_and_transaction_are_preserved(report, tmp_path, is_in_memory):
    with contextlib.closing(sqlite3.connect(":memory:" if is_in_memory else tmp_path / "a.db")) as connection:
        connection.executescript(
            "CREATE TABLE t (a INT, b TEXT REFERENCES u(id)); INSERT INTO t VALUES (1, 'x')"
        )
        connection.execute("INSERT INTO t VALUES (2, 'y')")
        cursor = connection.execute("SELECT a FROM t")
        connection.row_factory, connection.text_factory = lambda *_: None, bytes

        assert "columns: 'a' INT, 'b' TEXT → u.id" in report(connection)
        assert "columns: 'a'" in report(cursor)
        assert connection.in_transaction
        assert cursor.fetchall() == [(1,), (2,)]
    assert report(connection) == "Connection\nclosed"


def test_open_sqlite_transaction_gains_no_lock(report, tmp_path):
    with (
        contextlib.closing(sqlite3.connect(tmp_path / "a.db")) as connection,
        contextlib.closing(sqlite3.connect(tmp_path / "a.db", timeout=0)) as writer,
    ):
        connection.executescript("CREATE TABLE t (a); BEGIN")
        assert "table 't', 0 rows" in report(connection)
        writer.executescript("INSERT INTO t VALUES (1)")


@pytest.mark.parametrize(
    ("url", "options"),
    [("sqlite://", {}), ("sqlite://", {"poolclass": sqlalchemy.StaticPool}), ("sqlite:///{}/a.db", {})],
)
def test_sqlalchemy_transaction_is_preserved(report, tmp_path, url, options):
    engine = sqlalchemy.create_engine(url.format(tmp_path), **options)
    with engine.connect() as connection:
        connection.exec_driver_sql("CREATE TABLE t (a INTEGER)")
        connection.exec_driver_sql("INSERT INTO t VALUES (1)")

        for value in (engine, connection, sqlalchemy.orm.Session(engine)):
            assert "columns: 'a' INTEGER" in report(value)
        assert connection.exec_driver_sql("SELECT count(*) FROM t").scalar() == 1
    engine.dispose()


def test_sqlalchemy_declarations_are_described(report):
    table = sqlalchemy.Table("t", sqlalchemy.MetaData(), sqlalchemy.Column("a", sqlalchemy.Integer))
    for value in (table, table.metadata, type("Model", (), {"__table__": table})):
        assert report(value).endswith("table 't'\ncolumns: 'a' INTEGER")


def test_unresponsive_database_is_abandoned(report, tmp_path):
    engine, release = sqlalchemy.create_engine(f"sqlite:///{tmp_path}/a.db"), threading.Event()
    sqlalchemy.event.listen(engine, "do_connect", lambda *_: release.wait() and None)
    try:
        assert report(engine, timeout_seconds=0.1) == "Engine\n(incomplete: no answer within 0.1 s)"
    finally:
        release.set()
