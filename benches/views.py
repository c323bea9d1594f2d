"""Time a lake view's incremental refresh against its full one, after an append of 0.1% to its fact table.

At scale 1 the view joins 20 million events to 5,000 merchants. Each turn appends, refreshes, and then refreshes in
full. The figures are medians over the turns. The last turn's rows are checked against DuckDB's after both refreshes.
"""

import argparse
import logging
import os
import shutil
import statistics
import sys
import tempfile
import time
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

import duckdb
import generate
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from deltalake import DeltaTable, write_deltalake
from workload import MAIN, Source

from transom import FeatureEngineeringClient
from transom.entities import RefreshResult, RefreshStrategy

MERCHANTS, CATEGORIES = 5_000, 40
APPENDED_SHARE = 0.001
TARGET = 20
VIEW = "main.bench.purchases"
QUERY = """
SELECT e.user_id, e.event_time, e.merchant_id, m.category, e.amount, e.amount * m.fee_rate AS fee
FROM bench.events e INNER JOIN bench.merchants m ON e.merchant_id = m.merchant_id
"""
# Equal for equal rows in any order, and needs no memory.
DIGEST = "SELECT count(*), sum(hash(user_id, epoch_us(event_time), merchant_id, category, amount, fee)) FROM ({})"
ROW = "{:<12} {:>10} {:>14}  {}"


class Lake:
    """The fact table, the dimension and the view that joins them."""

    def __init__(self, folder: Path, data: Path, source: Source) -> None:
        self.folder, self.source, self.appends = folder, source, 0
        self.rng = np.random.default_rng(11)
        shutil.copytree(data / "events", folder / "events", copy_function=os.link)  # Delta never changes a file.
        merchants = {
            "merchant_id": np.arange(MERCHANTS, dtype=np.int32),
            "category": [f"category-{n}" for n in self.rng.integers(0, CATEGORIES, MERCHANTS)],
            "fee_rate": self.rng.uniform(0.01, 0.03, MERCHANTS).round(4),
        }
        write_deltalake(folder / "merchants", pa.table(merchants))
        self.fe = FeatureEngineeringClient(folder / "workspace")
        for table in ("events", "merchants"):
            self.fe.register_table(f"main.bench.{table}", folder / table)
        self.fe.sql(f"CREATE MATERIALIZED LAKE VIEW {VIEW} AS {QUERY}")

    def append(self) -> None:
        """Add the next day's events."""
        day = replace(self.source, events=round(self.source.events * APPENDED_SHARE), days=1, files=1)
        (events,) = generate.events(self.rng, generate.user_draw(self.rng, day), day)
        times = pc.add(events["event_time"], timedelta(days=self.source.days + self.appends))
        events = events.set_column(events.column_names.index("event_time"), "event_time", times)
        write_deltalake(self.folder / "events", events, mode="append")
        self.appends += 1

    def refresh(self, expected: RefreshStrategy) -> tuple[float, RefreshResult]:
        began = time.perf_counter()
        (result,) = self.fe.refresh_lake_views(optimal=expected != RefreshStrategy.FULL)
        seconds = time.perf_counter() - began
        if result.strategy != expected:
            sys.exit(f"The refresh was {result.strategy}, not {expected}: {result.reason}")
        return seconds, result

    def has_right_rows(self) -> bool:
        tables = {"events": self.folder / "events", "merchants": self.folder / "merchants"}
        with duckdb.connect() as db:
            db.execute("CREATE SCHEMA bench")
            for name, location in (tables | {"stored": Path(self.fe.table_location(VIEW))}).items():
                db.read_parquet(DeltaTable(location).file_uris()).create_view(name)
                db.execute(f"CREATE VIEW bench.{name} AS FROM main.{name}")
            stored, expected = (db.execute(DIGEST.format(sql)).fetchall() for sql in ("FROM stored", QUERY))
        return stored == expected

    def idles_without_data_files(self) -> bool:
        """Whether a refresh with nothing new succeeds once every data file is gone, which ends this lake's use."""
        for file in list(self.folder.rglob("*.parquet")):
            if "_delta_log" not in file.parts:
                file.unlink()
        return self.refresh(RefreshStrategy.NO_REFRESH)[1].source_files_read == 0


def main() -> int:
    args = parse_arguments()
    logging.getLogger("transom").setLevel(logging.ERROR)
    source = MAIN.scaled(args.scale)
    args.data.mkdir(parents=True, exist_ok=True)
    data = generate.cached(args.data, source)
    runs: dict[RefreshStrategy, list[float]] = {RefreshStrategy.INCREMENTAL: [], RefreshStrategy.FULL: []}
    written: dict[RefreshStrategy, int] = {}
    right: dict[RefreshStrategy, bool] = {}
    # Beside the data, because hard links cannot cross file systems.
    with tempfile.TemporaryDirectory(dir=args.data) as scratch:
        lake = Lake(Path(scratch), data, source)
        for turn in range(1, args.repeat + 1):
            lake.append()
            for strategy, times in runs.items():
                seconds, result = lake.refresh(strategy)
                times.append(seconds)
                if turn == args.repeat:
                    written[strategy], right[strategy] = result.rows_written, lake.has_right_rows()
        idles = lake.idles_without_data_files()

    print(f"Scale {args.scale:g}, {source.events:,} events, median of {args.repeat} turns\n")
    print(ROW.format("refresh", "ms", "rows written", "values"))
    medians = {strategy: 1e3 * statistics.median(times) for strategy, times in runs.items()}
    for strategy, median in medians.items():
        verdict = "right" if right[strategy] else "WRONG"
        print(ROW.format(strategy.value, f"{median:.1f}", f"{written[strategy]:,}", verdict))
    ratio = medians[RefreshStrategy.FULL] / medians[RefreshStrategy.INCREMENTAL]
    print(f"\nThe incremental refresh is {ratio:.1f}x as fast; the target at scale 1 is at least {TARGET}x")
    print(f"A refresh with no new commit {'opens no data file' if idles else 'READ DATA'}")
    return 0 if idles and all(right.values()) else 1


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the events and users (default: 1)")
    parser.add_argument("--repeat", type=int, default=5, help="turns to time (default: 5)")
    cache = Path(tempfile.gettempdir(), "transom-bench")
    parser.add_argument("--data", type=Path, default=cache, help="keeps the generated data (default: %(default)s)")
    args = parser.parse_args()
    if not 0.001 <= args.scale < float("inf"):
        parser.error("--scale must be at least 0.001")
    if args.repeat < 1:
        parser.error("--repeat must be at least 1")
    return args


if __name__ == "__main__":
    sys.exit(main())
