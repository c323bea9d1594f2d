"""The benchmark's data and what is computed from it. Seeded: every run sees the same rows."""

import tempfile
from datetime import datetime, timedelta, timezone
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from deltalake import DeltaTable, write_deltalake

JOBS = ("materialize", "backfill", "training")
VERSION = 2  # Raise it when `generate` changes, so that older cached data is not reused.

HOUR_US = 3_600_000_000
DAY_US = 24 * HOUR_US
DAYS, DAYS_PER_COMMIT = 180, 5
START = datetime(2026, 1, 1, tzinfo=timezone.utc)
END = START + timedelta(days=DAYS)
CORRECTED = (START + timedelta(days=90), START + timedelta(days=97))
EVENTS, USERS, LABELS = 20_000_000, 50_000, 1_000_000

OPERATORS = ("sum", "count", "avg", "min", "max", "stddev")
SLIDING_DAYS = (7, 30)  # Each slides by a day.
LONGEST = max(SLIDING_DAYS)
ROLLING_HOURS = (1, 168, 720)

TIMESTAMP = pa.timestamp("us", tz="UTC")


def day_number(moment: datetime) -> int:
    return int(moment.timestamp()) // 86_400


def boundaries(job: str) -> tuple[int, int]:
    """The first and last day at which a window ends that overlaps the job's source rows."""
    if job == "materialize":
        return day_number(START) + 1, day_number(END)
    start, end = CORRECTED
    return day_number(start) + 1, day_number(end) + LONGEST - 1


def event_files(data: Path) -> list[str]:
    return DeltaTable(data / "events").file_uris()


def cached(cache: Path, scale: float) -> Path:
    """The folder that holds the data at this scale, generated on first use."""
    data = cache / f"v{VERSION}-scale-{scale:g}"
    if not data.exists():
        cache.mkdir(parents=True, exist_ok=True)
        # Renamed when complete, so that an interrupted run leaves no half of a table to be reused.
        with tempfile.TemporaryDirectory(dir=cache) as scratch:
            generate(Path(scratch, "data"), scale)
            Path(scratch, "data").rename(data)
    return data


def generate(data: Path, scale: float) -> None:
    """Write `data/events` (Delta; purchases in time order, by users of very unequal activity) and the labels."""
    rng = np.random.default_rng(7)
    users = int(USERS * scale)
    activity = rng.lognormal(sigma=1.2, size=users)
    activity /= activity.sum()
    start_us = day_number(START) * DAY_US
    rows = int(EVENTS * scale) * DAYS_PER_COMMIT // DAYS
    for day in range(0, DAYS, DAYS_PER_COMMIT):
        times = start_us + day * DAY_US + np.sort(rng.integers(0, DAYS_PER_COMMIT * DAY_US, rows))
        batch = {
            "user_id": rng.choice(users, rows, p=activity),
            "event_time": pa.array(times, TIMESTAMP),
            "amount": rng.lognormal(3.0, 1.0, rows).round(2),
            "merchant_id": rng.integers(0, 5_000, rows, dtype=np.int32),
        }
        write_deltalake(data / "events", pa.table(batch), mode="append")
    rows = int(LABELS * scale)
    labels = {
        "user_id": rng.choice(users, rows, p=activity),
        "event_time": pa.array(start_us + rng.integers(0, DAYS * DAY_US, rows), TIMESTAMP),
        "label": rng.integers(0, 2, rows, dtype=np.int8),
    }
    pq.write_table(pa.table(labels), data / "labels.parquet")
