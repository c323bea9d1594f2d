"""Untimed work on Delta tables."""

import json
import os
import shutil
from collections.abc import Callable, Iterable
from datetime import datetime, timedelta
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from deltalake import DeltaTable, Schema
from workload import CORRECTED


def event_files(data: Path) -> list[str]:
    return DeltaTable(data / "events").file_uris()


def damaged_copy(data: Path, copy: Path) -> Callable[[], object]:
    """Copy the events, with one week's amounts wrong and a tenth of its rows lost. Returns the call that undoes both.

    Values stored from the copy start out wrong, so a backfill that skipped any of them would fail the check.
    """
    shutil.copytree(data / "events", copy / "events", copy_function=os.link)  # Delta never changes a file in place.
    events = DeltaTable(copy / "events")
    clean = events.version()
    start, end = CORRECTED
    week = f"event_time >= '{start.isoformat()}' AND event_time < '{end.isoformat()}'"
    updated = events.update({"amount": "amount * 100"}, predicate=week)["num_updated_rows"]
    deleted = events.delete(f"{week} AND merchant_id < 500")["num_deleted_rows"]
    if not (updated and deleted):
        raise RuntimeError("The week was not damaged, so the check would prove nothing. Use a larger --scale.")
    return lambda: events.restore(clean)


def write_in_one_commit(table: Path, batches: Iterable[pa.Table]) -> None:
    """Write a file for each batch. Thousands of real commits would take minutes."""
    (table / "_delta_log").mkdir(parents=True)
    actions = [add_file(table / f"part-{number:05}.parquet", batch) for number, batch in enumerate(batches)]
    metadata = {
        "id": "00000000-0000-4000-8000-000000000000",
        "format": {"provider": "parquet", "options": {}},
        "schemaString": Schema.from_arrow(pq.read_schema(table / "part-00000.parquet")).to_json(),
        "partitionColumns": [],
        "configuration": {},
    }
    log = [{"protocol": {"minReaderVersion": 1, "minWriterVersion": 2}}, {"metaData": metadata}, *actions]
    (table / "_delta_log" / f"{0:020}.json").write_text("".join(f"{json.dumps(action)}\n" for action in log))


def add_file(path: Path, batch: pa.Table) -> dict[str, object]:
    pq.write_table(batch, path)
    ranges = {name: pc.min_max(batch[name]).as_py() for name in batch.column_names}
    ranges["event_time"]["max"] += timedelta(milliseconds=1)  # The log cuts times to milliseconds.
    stats = {
        "numRecords": len(batch),
        "minValues": {name: extremes["min"] for name, extremes in ranges.items()},
        "maxValues": {name: extremes["max"] for name, extremes in ranges.items()},
        "nullCount": {name: batch[name].null_count for name in ranges},
    }
    file = path.stat()
    add = {
        "path": path.name,
        "partitionValues": {},
        "size": file.st_size,
        "modificationTime": file.st_mtime_ns // 1_000_000,
        "dataChange": True,
        "stats": json.dumps(stats, default=log_time),
    }
    return {"add": add}


def log_time(moment: datetime) -> str:
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")
