"""Tables that Spark and Databricks wrote, from the test data of delta-kernel-rs and delta-rs."""

import os
import tarfile
from datetime import datetime
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pyarrow.dataset as ds
import pytest
import zstandard
from deltalake import DeltaTable, QueryBuilder
from support import SOURCE

FOLDER = os.environ.get("TRANSOM_DELTA_TABLES")
ARCHIVES = sorted(Path(FOLDER).glob("*.tar.*")) if FOLDER else []

pytestmark = pytest.mark.skipif(not FOLDER, reason="TRANSOM_DELTA_TABLES is not set")


def unpack(archive, destination):
    with archive.open("rb") as file:
        stream = zstandard.ZstdDecompressor().stream_reader(file) if archive.suffix == ".zst" else file
        with tarfile.open(fileobj=stream, mode="r|*") as tar:
            tar.extractall(destination, filter="data")
    return destination / archive.name.partition(".")[0]


def widened_rows(root):
    """Each data file, cast to the types of the last one: the `deltalake` package refuses this table."""
    files = [ds.dataset(file).to_table() for file in root.glob("*.parquet")]
    (wide,) = (file for file in files if file.schema.field("byte_long").type == pa.int64())
    (narrow,) = (file.to_pylist()[0] for file in files if file is not wide)
    row = {name: Decimal(value) if name.endswith("_decimal") else value for name, value in narrow.items()}
    row["date_timestamp_ntz"] = datetime(2024, 9, 9)
    return pa.concat_tables([wide, pa.Table.from_pylist([row], wide.schema)])


def expected_rows(root):
    if (root / "expected").is_dir():
        return ds.dataset(root / "expected", format=ds.ParquetFileFormat(coerce_int96_timestamp_unit="us")).to_table()
    if root.name == "type-widening":
        return widened_rows(root)
    return pa.table(QueryBuilder().register("t", DeltaTable(root)).execute("SELECT * FROM t").read_all())


def test_the_folder_holds_tables():
    assert ARCHIVES


@pytest.mark.parametrize("archive", ARCHIVES, ids=[archive.name for archive in ARCHIVES])
def test_a_table_reads_as_its_expected_rows(fe, tmp_path, archive):
    root = unpack(archive, tmp_path / "unpacked")
    fe.register_table(SOURCE, str(root / "delta" if (root / "delta").is_dir() else root))
    actual, expected = fe.read_table(SOURCE).to_arrow(), expected_rows(root)
    assert actual.column_names == expected.column_names
    assert sorted(actual.to_pylist(), key=repr) == sorted(expected.to_pylist(), key=repr)
