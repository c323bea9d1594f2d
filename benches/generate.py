"""The benchmark's data. Seeded: every run sees the same rows."""

import hashlib
import tempfile
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from deltalake import write_deltalake
from tables import write_in_one_commit
from workload import DAY_US, START_US, Source

VERSION = 3  # Raise it when `generate` changes, so that older cached data is not reused.
TIMESTAMP = pa.timestamp("us", tz="UTC")
REGIONS = 20

Draw = Callable[[int], np.ndarray]


def cached(cache: Path, source: Source) -> Path:
    """The folder that holds the source's data, generated on first use."""
    data = cache / f"v{VERSION}-{source.events}-{hashlib.sha256(repr(source).encode()).hexdigest()[:8]}"
    if not data.exists():
        # Renamed when complete, so that an interrupted run leaves no half of a table to be reused.
        with tempfile.TemporaryDirectory(dir=cache) as scratch:
            generate(Path(scratch, "data"), source)
            Path(scratch, "data").rename(data)
    return data


def generate(data: Path, source: Source) -> None:
    """Write `data/events`, a Delta table, and the labels if the source has any."""
    rng = np.random.default_rng(7)
    draw = user_draw(rng, source)
    if source.small_files:
        write_in_one_commit(data / "events", events(rng, draw, source))
    else:
        for batch in events(rng, draw, source):
            write_deltalake(data / "events", batch, mode="append")
    if rows := source.labels:
        labels = {
            "user_id": draw(rows),
            "event_time": pa.array(START_US + rng.integers(0, source.days * DAY_US, rows), TIMESTAMP),
            "label": rng.integers(0, 2, rows, dtype=np.int8),
        }
        pq.write_table(pa.table(labels), data / "labels.parquet")


def events(rng: np.random.Generator, draw: Draw, source: Source) -> Iterator[pa.Table]:
    keys = key_columns(rng, source)
    rows, span = source.events // source.files, source.days * DAY_US
    width = span // source.files
    for file in range(source.files):
        times = rng.integers(0, span, rows) if source.shuffled else file * width + np.sort(rng.integers(0, width, rows))
        users = draw(rows)
        yield pa.table(
            {
                **{name: column.take(users) for name, column in keys.items()},
                "event_time": pa.array(START_US + times, TIMESTAMP),
                "amount": rng.lognormal(3.0, 1.0, rows).round(2),
                "merchant_id": rng.integers(0, 5_000, rows, dtype=np.int32),
            }
        )


def user_draw(rng: np.random.Generator, source: Source) -> Draw:
    """A function that gives the users of the next so many rows."""
    if source.activity == "equal":
        # Dealt, because independent draws of so few events each would leave many users out.
        deck = rng.permutation(np.arange(source.events // source.files * source.files) % source.users)
        hands = iter(np.split(deck, source.files))
        return lambda rows: next(hands)
    activity = rng.lognormal(sigma=1.2, size=source.users)
    if source.activity == "one hot key":
        activity[0] = activity[1:].sum()
    shares = np.cumsum(activity / activity.sum())
    shares /= shares[-1]
    # Not `rng.choice`, which would add up the shares again for each file.
    return lambda rows: shares.searchsorted(rng.random(rows), side="right")


def key_columns(rng: np.random.Generator, source: Source) -> dict[str, pa.Array]:
    """Each user's key."""
    users = np.arange(source.users)
    if source.key == "uuid":
        return {"user_id": pa.array(str(uuid.UUID(bytes=rng.bytes(16), version=4)) for _ in users)}
    if source.key == "composite":  # Neither column identifies a user alone.
        return {"region": pa.array(f"region-{user % REGIONS}" for user in users), "user_id": pa.array(users // REGIONS)}
    return {"user_id": pa.array(users)}
