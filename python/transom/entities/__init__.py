"""Definitions, which are immutable values, and the reports that the client returns."""

from transom.entities._backfill import BackfillRange, BackfillState, BackfillStatus
from transom.entities._features import AggregationFunction, Feature
from transom.entities._materialization import (
    CronSchedule,
    CronScheduleMode,
    MaterializedFeature,
    OfflineStoreConfig,
    RefreshResult,
    RefreshStrategy,
    TableTrigger,
    Trigger,
)
from transom.entities._operators import Avg, Count, Max, Min, Operator, StddevPop, StddevSamp, Sum, VarPop, VarSamp
from transom.entities._sources import DataSource, DeltaTableSource, SourceLateness
from transom.entities._windows import SlidingWindow, TimeWindow, TumblingWindow

__all__ = [
    "AggregationFunction",
    "Avg",
    "BackfillRange",
    "BackfillState",
    "BackfillStatus",
    "Count",
    "CronSchedule",
    "CronScheduleMode",
    "DataSource",
    "DeltaTableSource",
    "Feature",
    "MaterializedFeature",
    "Max",
    "Min",
    "OfflineStoreConfig",
    "Operator",
    "RefreshResult",
    "RefreshStrategy",
    "SlidingWindow",
    "SourceLateness",
    "StddevPop",
    "StddevSamp",
    "Sum",
    "TableTrigger",
    "TimeWindow",
    "Trigger",
    "TumblingWindow",
    "VarPop",
    "VarSamp",
]
