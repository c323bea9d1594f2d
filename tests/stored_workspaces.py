"""Makes a small workspace with one of everything, for `test_stored_workspaces.py` to open with every later version.

Run it before changing a stored format: `python tests/stored_workspaces.py tests/stored/<registry version>.tar.xz`.
"""

import dataclasses
import sys
import tarfile
import tempfile
from pathlib import Path

import stream_features as streams
from reference import Definition, Window
from support import (
    DAY,
    LATEST,
    LIFETIME,
    PEAK,
    SCHEMA,
    SOURCE,
    SPEND,
    Workspace,
    create_function,
    daily_events,
    day,
    derived,
    full_name,
    offline_config,
    span,
)

from transom.entities import AggregationFunction, CronSchedule, OnlineStoreConfig, SawtoothWindow, Sum, TableTrigger

PRINCIPAL = "owner"
CHANGED_DAYS = (10, 20)
ROWS = daily_events(n for n in range(40) if n not in CHANGED_DAYS) + daily_events(CHANGED_DAYS, scale=100.0)
RECENT = Definition("recent", "Sum", Window(5 * DAY))
EVENTS = daily_events(range(20, 30))
VIEW, ALIAS = "main.gold.totals", "main.shop.alias"


def fill(folder):
    """Day 10 of the source is corrected and backfilled. Day 20 is corrected, and stale."""
    ws = Workspace(folder, principal=PRINCIPAL)
    ws.write(daily_events(range(40)))
    ws.fe.create_online_store(name="serving")
    online = OnlineStoreConfig(**SCHEMA, table_name_prefix="online", online_store_name="serving")
    ws.materialize(SPEND, PEAK, LIFETIME, online_config=online, tags={"team": "risk"})
    ws.write(ROWS, "overwrite")
    ws.backfill((day(10), day(11)), features=[SPEND, PEAK])
    ws.fe.materialize_features(features=[ws.create(LATEST)], online_config=online, trigger=TableTrigger())
    function = create_function(ws.fe, "double", "x DOUBLE", "return 2 * x")
    doubled = ws.register(derived("doubled", function, x=ws.fe.get_feature(full_name=full_name(SPEND))))
    ws.fe.create_feature_spec(name="main.features.spec", features=[doubled])
    ws.fe._core.create_token()
    fill_since_format_6(ws.fe, online)


def fill_since_format_6(fe, online):
    settings = "'delta.checkpointInterval' = 1, 'delta.enableChangeDataFeed' = true"
    fe.sql(f"ALTER TABLE {SOURCE} SET TBLPROPERTIES ({settings})")
    fe.register_table(ALIAS, fe.table_location(SOURCE))
    fe.sql(f"CREATE MATERIALIZED LAKE VIEW {VIEW} AS SELECT k, sum(x) AS x FROM {SOURCE} GROUP BY k")
    fe.schedule_lake_views(trigger=CronSchedule(quartz_cron_expression="0 0 1 * * ?"))
    streams.create_stream(fe, deduplication_columns=["key.k", "value.ts"])
    streams.push(fe, EVENTS)
    fe.push(stream=streams.STREAM, records=[{"value": "not JSON"}])
    rolling = streams.on_stream(RECENT)
    function = AggregationFunction(Sum("value.x"), SawtoothWindow(span(7 * DAY)))
    sawtooth = dataclasses.replace(rolling, function=function, name="week")
    for feature, offline in [(rolling, None), (sawtooth, offline_config("daily"))]:
        fe.materialize_features(
            features=[fe.register_feature(feature, **SCHEMA)], online_config=online, offline_config=offline
        )
    fe.sql("GRANT USE CATALOG, USE SCHEMA, SELECT ON CATALOG main TO reader")


def anonymous(member):
    return member.replace(uid=0, gid=0, uname="", gname="", deep=False)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, tarfile.open(sys.argv[1], "w:xz") as archive:
        fill(Path(scratch, "workspace"))
        archive.add(Path(scratch, "workspace"), "workspace", filter=anonymous)
