"""Label frames from any library find what a clean one finds, or are refused."""

import math

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from spellings import SPELLINGS, retyped
from support import LATEST, RECENT, SPEND, assert_close, at, daily_events, day, labels, plain_rows, raises_naming

from transom.errors import InvalidParameterValue

TIMES = [day(9), day(4.5), None, day(35)]
INTEGERS = [pa.int8(), pa.uint8(), pa.int16(), pa.uint32(), pa.int64(), pa.uint64()]


@pytest.fixture
def numbered(ws):
    ws.write(daily_events(range(40), keys=[1, 100]), k=pa.int32())
    return ws


def found(ws, df):
    return ws.load(df, LATEST)["latest"].to_pylist()


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_any_spelling_gives_the_same_features(loaded, spelling):
    def spelt():
        return SPELLINGS[spelling](labels(TIMES, ["b", "a", "z", None]))

    features = [SPEND, RECENT, LATEST]
    given = pa.table(spelt())
    given = given.select([name for name in given.column_names if not name.startswith("__index")])
    result = loaded.load(spelt(), *features)
    assert result.column_names == [*given.column_names, "spend", "recent", "latest"]
    assert plain_rows(result.select(given.column_names)) == plain_rows(given)
    assert_close(dict(enumerate(result.to_pylist())), loaded.expected_training(given, *features))


def test_label_columns_keep_their_types(numbered):
    df = labels([day(5)], [1], k=pa.uint8())
    df = df.set_column(1, "ts", pa.array([day(5) * 1000 + 1], pa.timestamp("ns", "Asia/Tokyo")))
    df = df.append_column("city", pa.array(["Lyon"]).dictionary_encode()).append_column(
        "waited", [[pd.Timedelta(1, "s")]]
    )
    assert numbered.load(df, LATEST).select(df.column_names).equals(df)


@pytest.mark.parametrize("kind", [pa.date32(), pa.date64()], ids=str)
def test_a_date_is_its_midnight(loaded, kind):
    df = retyped("ts", kind)(labels([day(5)]))
    assert loaded.train(df, RECENT, LATEST) == {0: {"recent": 12, "latest": 6}}


def test_nanoseconds_round_down_also_before_1970(ws):
    ws.write([{"k": "a", "ts": time, "x": float(time)} for time in (-2, -1, 0, 1)])
    assert found(ws, pa.table({"k": ["a"] * 3, "ts": pa.array([-1001, -1, 999], pa.timestamp("ns"))})) == [-2, -1, 0]


@pytest.mark.parametrize("kind", [*INTEGERS, pa.float32(), pa.float64()], ids=str)
def test_an_integer_key_is_found_at_any_width(numbered, kind):
    assert found(numbered, labels([day(5)], [100, 7, None, 1], k=kind)) == [6, None, None, 6]


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, pa.table])
def test_python_ints_and_a_missing_one(numbered, make):
    df = make({"k": [1, None, 7], "ts": [at(day(5))] * 3})
    assert numbered.load(df, RECENT)["recent"].to_pylist() == [12, None, 0]


@pytest.mark.parametrize("kind", [pa.int64(), pa.uint64(), pa.float64()], ids=str)
def test_a_key_too_large_for_the_source_is_an_unknown_entity(numbered, kind):
    df = labels([day(5)], [2**32 + 1, 1], k=kind)
    assert numbered.load(df, RECENT)["recent"].to_pylist() == [0, 12]


@pytest.mark.parametrize("key", [1.5, math.inf])
def test_a_float_that_is_not_whole_is_no_integer_key(numbered, key):
    with raises_naming(InvalidParameterValue, "`k`"):
        found(numbered, labels([day(5)], [key], k=pa.float64()))


def test_a_named_pandas_index_can_be_the_key(loaded):
    assert found(loaded, labels([day(5)]).to_pandas().set_index("k")) == [6]


@pytest.mark.parametrize("spelling", ["pandas", "polars", "duckdb"])
def test_no_rows(loaded, spelling):
    assert found(loaded, SPELLINGS[spelling](labels([]))) == []


def test_a_stream_that_is_read_once_can_be_loaded_twice(loaded):
    training_set = loaded.training_set(labels([day(5)]).to_reader(), LATEST)
    assert [training_set.load_df().to_arrow()["latest"].to_pylist() for _ in range(2)] == [[6], [6]]


@pytest.mark.parametrize(
    ("column", "kind", "names"),
    [
        ("ts", pa.string(), ["string", "timestamp"]),
        ("ts", pa.int64(), ["timestamp"]),
        ("k", pa.string(), ["string", "int"]),
    ],
)
def test_a_column_of_the_wrong_type_is_named_with_both_types(numbered, column, kind, names):
    with raises_naming(InvalidParameterValue, f"`{column}`", *names):
        found(numbered, retyped(column, kind)(labels([day(5)], [1], k=pa.int32())))


def test_an_integer_does_not_look_up_a_string_key(loaded):
    with raises_naming(InvalidParameterValue, "`k`", "string", "int"):
        found(loaded, labels([day(5)], [1], k=pa.int32()))


def test_something_that_is_no_frame_is_refused(loaded):
    with raises_naming(InvalidParameterValue, "list"):
        found(loaded, [{"k": "a", "ts": at(day(5))}])
