"""The forms in which a user may hand over a frame with a string key `k` and a time `ts`."""

import duckdb
import polars as pl
import pyarrow as pa


def retyped(column, kind):
    return lambda table: table.set_column(table.column_names.index(column), column, table[column].cast(kind))


SPELLINGS = {
    "pandas": lambda table: table.to_pandas(),
    "pandas with a shuffled index": lambda table: table.to_pandas().sample(frac=1, random_state=1),
    "pandas categorical": lambda table: table.to_pandas().astype({"k": "category"}),
    "polars": pl.from_arrow,
    "polars categorical": lambda table: pl.from_arrow(table).cast({"k": pl.Categorical}),
    "duckdb": lambda table: duckdb.from_arrow(table),
    "a stream that is read once": lambda table: table.to_reader(max_chunksize=5),
    "many chunks": lambda table: pa.Table.from_batches(table.to_batches(max_chunksize=1)),
    "a slice": lambda table: pa.concat_tables([table, table]).combine_chunks().slice(3, len(table)),
    "upper-case columns": lambda table: table.rename_columns([name.upper() for name in table.column_names]),
    "large strings": retyped("k", pa.large_string()),
    "string views": retyped("k", pa.string_view()),
    "seconds": retyped("ts", pa.timestamp("s", "UTC")),
    "naive milliseconds": retyped("ts", pa.timestamp("ms")),
    "naive nanoseconds": retyped("ts", pa.timestamp("ns")),
    "nanoseconds in a zone": retyped("ts", pa.timestamp("ns", "America/New_York")),
    "a fixed offset": retyped("ts", pa.timestamp("us", "+05:30")),
}
