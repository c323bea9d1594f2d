"""The jobs through Transom's public API, each in a new workspace."""

import os
import shutil
from collections.abc import Callable
from datetime import timedelta
from pathlib import Path

import pyarrow.parquet as pq
from deltalake import DeltaTable
from task import Task, in_memory
from workload import CORRECTED, END, ROLLING_HOURS, SLIDING_DAYS, START

from transom import FeatureEngineeringClient
from transom.entities import (
    AggregationFunction,
    Avg,
    BackfillRange,
    Count,
    DeltaTableSource,
    Feature,
    Max,
    Min,
    OfflineStoreConfig,
    RollingWindow,
    SlidingWindow,
    StddevSamp,
    Sum,
)

OPERATORS = {"sum": Sum, "count": Count, "avg": Avg, "min": Min, "max": Max, "stddev": StddevSamp}
STORE = OfflineStoreConfig(catalog_name="main", schema_name="bench", table_name_prefix="features")


def prepare(job: str, data: Path, output: Path) -> Task:
    workspace = output.parent / "workspace"
    fe = FeatureEngineeringClient(workspace, clock=lambda: END)
    if job == "backfill":
        return backfill(fe, workspace, data, output)
    if job == "training":
        return training(fe, data, output)
    return materialize(fe, data, output)


def materialize(fe: FeatureEngineeringClient, data: Path, output: Path) -> Task:
    fe.register_table("main.bench.events", str(data / "events"))
    features = sliding_features(fe)
    return Task(
        run=lambda: fe.materialize_features(features=features, offline_config=STORE),
        save=lambda: save_offline_table(fe, output),
    )


def backfill(fe: FeatureEngineeringClient, workspace: Path, data: Path, output: Path) -> Task:
    # The stored values start out wrong, so a backfill that skipped any of them would fail the check.
    events = output.parent / "events"
    shutil.copytree(data / "events", events, copy_function=os.link)  # Delta never changes a file in place.
    correct = damage_week(DeltaTable(events))
    fe.register_table("main.bench.events", str(events))
    features = sliding_features(fe)
    fe.materialize_features(features=features, offline_config=STORE)
    correct()

    week = BackfillRange(start_time=CORRECTED[0], end_time=CORRECTED[1])
    return Task(
        run=lambda: fe.backfill_features(features=features, backfill_ranges=[week], wait=True),
        save=lambda: save_offline_table(fe, output),
        worker_workspace=workspace,
    )


def training(fe: FeatureEngineeringClient, data: Path, output: Path) -> Task:
    fe.register_table("main.bench.events", str(data / "events"))
    windows = {h: RollingWindow(window_duration=timedelta(hours=h)) for h in ROLLING_HOURS}
    features = [
        create_feature(fe, f"{name}_{h}", AggregationFunction(operator(input="amount"), window))
        for h, window in windows.items()
        for name, operator in OPERATORS.items()
    ]
    labels = pq.read_table(data / "labels.parquet")
    return in_memory(
        lambda: fe.create_training_set(df=labels, features=features, label="label").load_df().to_arrow(), output
    )


def damage_week(events: DeltaTable) -> Callable[[], object]:
    """Make the week's amounts wrong and lose a tenth of its rows. Returns the call that undoes both."""
    clean = events.version()
    start, end = CORRECTED
    week = f"event_time >= '{start.isoformat()}' AND event_time < '{end.isoformat()}'"
    updated = events.update({"amount": "amount * 100"}, predicate=week)["num_updated_rows"]
    deleted = events.delete(f"{week} AND merchant_id < 500")["num_deleted_rows"]
    if not (updated and deleted):
        raise RuntimeError("The week was not damaged, so the check would prove nothing. Use a larger --scale.")
    return lambda: events.restore(clean)


def sliding_features(fe: FeatureEngineeringClient) -> list[Feature]:
    # Without `start_time` a window is null until it has filled, and Transom would do less work than its peers.
    windows = {
        d: SlidingWindow(window_duration=timedelta(days=d), slide_duration=timedelta(days=1), start_time=START)
        for d in SLIDING_DAYS
    }
    return [
        create_feature(fe, f"{name}_{d}", AggregationFunction(operator(input="amount"), window))
        for d, window in windows.items()
        for name, operator in OPERATORS.items()
    ]


def create_feature(fe: FeatureEngineeringClient, name: str, function: AggregationFunction) -> Feature:
    return fe.create_feature(
        catalog_name="main",
        schema_name="bench",
        name=name,
        source=DeltaTableSource(catalog_name="main", schema_name="bench", table_name="events"),
        entity=["user_id"],
        timeseries_column="event_time",
        function=function,
    )


def save_offline_table(fe: FeatureEngineeringClient, output: Path) -> None:
    (table_name,) = {materialized.table_name for materialized in fe.list_materialized_features()}
    pq.write_table(fe.read_table(table_name).to_arrow(), output)
