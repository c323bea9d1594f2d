"""What runs in Spark's executors. Each task takes a partition's items last, and hands them to the core."""

import os
import tempfile
from collections.abc import Iterable, Iterator
from typing import Any

import pyarrow as pa

from transom._native import JoinTask, Task

Record = tuple[int, tuple[int, bytes]]
"""A partition's number, then an input's number and an Arrow stream."""

Pinned = tuple[str, bytes]
"""A training set's definitions, and a stream of no rows with its labels' columns."""

STREAM_BYTES = 8 << 20


def task(threads: int, memory_limit: int) -> Task:
    spill_folder = os.environ.get("SPARK_LOCAL_DIRS", "").split(",")[0] or tempfile.gettempdir()
    return Task(threads, memory_limit, spill_folder)


def scan(task: Task, work: str, numbers: Iterable[int]) -> Iterator[Record]:
    for number in numbers:
        yield from task.scan(work, number)


def take(task: Task, work: str, step: str, records: Iterable[Record]) -> Iterator[str]:
    yield task.take(work, step, iter(records))


def survey(task: Task, pinned: Pinned, streams: Iterable[bytes]) -> Iterator[str]:
    yield JoinTask(task, *pinned).survey(iter(streams))


def split(task: Task, pinned: Pinned, stage: str, streams: Iterable[bytes]) -> Iterator[Record]:
    core = JoinTask(task, *pinned)
    for stream in streams:
        yield from core.split(stage, stream)


def scan_for_join(task: Task, pinned: Pinned, stage: str, numbers: Iterable[int]) -> Iterator[Record]:
    for number in numbers:
        yield from JoinTask(task, *pinned).scan(stage, number)


def join(task: Task, pinned: Pinned, stage: str, records: Iterable[Record]) -> list[bytes]:
    return JoinTask(task, *pinned).join(stage, iter(records))


def finish(task: Task, pinned: Pinned, first_column: int, streams: Iterable[bytes]) -> Iterator[tuple[bytes]]:
    core = JoinTask(task, *pinned)
    for stream in streams:
        rows = pa.table(core.finish(stream))
        yield (encoded(rows.select(range(first_column, rows.num_columns))),)


def pack(_: Task, template: bytes, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """A Spark frame's rows, as rows that each hold a stream of many."""
    schema = decoded(template).schema
    held: list[Any] = []
    size = 0

    def packed() -> pa.RecordBatch:
        return pa.record_batch({"stream": pa.array([encoded(pa.Table.from_batches(held).cast(schema))], pa.binary())})

    for batch in batches:
        held.append(batch)
        size += batch.nbytes
        if size >= STREAM_BYTES:
            yield packed()
            held, size = [], 0
    if held:
        yield packed()


def unpack(_: Task, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    for batch in batches:
        for stream in batch.column(0):
            yield from pa.ipc.open_stream(stream.as_buffer())


def encoded(rows: pa.Table) -> bytes:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, rows.schema) as writer:
        writer.write_table(rows)
    return bytes(sink.getvalue())


def decoded(stream: bytes) -> pa.Table:
    return pa.ipc.open_stream(stream).read_all()
