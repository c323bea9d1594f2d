"""The jobs as a skilled user would write them in DuckDB."""

from pathlib import Path

import duckdb
from task import Task, in_memory
from workload import DAY_US, HOUR_US, LONGEST, ROLLING_HOURS, SLIDING_DAYS, boundaries, event_files


def prepare(job: str, data: Path, output: Path) -> Task:
    db = duckdb.connect(config={"preserve_insertion_order": False, "temp_directory": str(output.parent / "spill")})
    db.execute("SET enable_progress_bar = false")
    db.read_parquet(event_files(data)).create_view("events")
    if job == "training":
        db.read_parquet(str(data / "labels.parquet")).create_view("labels")
        return in_memory(lambda: db.sql(rolling_sql()).to_arrow_table(), output)
    return Task(run=lambda: db.sql(sliding_sql(*boundaries(job))).write_parquet(str(output)))


def sliding_sql(first: int, last: int) -> str:
    columns = ", ".join(sliding_columns(d) for d in SLIDING_DAYS)
    frames = ", ".join(f"w{d} AS (PARTITION BY user_id ORDER BY day ROWS {d - 1} PRECEDING)" for d in SLIDING_DAYS)
    return f"""
        WITH daily AS (
            SELECT user_id, epoch_us(event_time) // {DAY_US} + 1 AS day,
                   sum(amount) s, count(amount) n, min(amount) lo, max(amount) hi, sum(amount * amount) q
            FROM events
            WHERE event_time >= make_timestamptz({(first - LONGEST) * DAY_US})
              AND event_time < make_timestamptz({last * DAY_US})
            GROUP BY 1, 2),
        span AS (SELECT user_id, min(day) a, least(max(day) + {LONGEST}, {last}) b FROM daily GROUP BY 1),
        grid AS (SELECT user_id, unnest(generate_series(a, b)) AS day FROM span),
        windows AS (SELECT user_id, day, {columns} FROM grid LEFT JOIN daily USING (user_id, day) WINDOW {frames})
        SELECT * FROM windows WHERE day >= {first} AND count_{LONGEST} > 0"""


def sliding_columns(d: int) -> str:
    s, n, q = (f"sum({column}) OVER w{d}" for column in "snq")
    return f"""
        coalesce({s}, 0) AS sum_{d},
        CAST(coalesce({n}, 0) AS BIGINT) AS count_{d},
        {s} / {n} AS avg_{d},
        min(lo) OVER w{d} AS min_{d},
        max(hi) OVER w{d} AS max_{d},
        sqrt(greatest({q} - pow({s}, 2) / {n}, 0) / nullif({n} - 1, 0)) AS stddev_{d}"""


def rolling_sql() -> str:
    columns = ", ".join(rolling_columns(h) for h in ROLLING_HOURS)
    frames = ", ".join(
        f"w{h} AS (PARTITION BY user_id ORDER BY t RANGE BETWEEN {h * HOUR_US} PRECEDING AND 1 PRECEDING)"
        for h in ROLLING_HOURS
    )
    return f"""
        WITH timeline AS (
            SELECT user_id, epoch_us(event_time) t, amount, NULL AS label FROM events
            UNION ALL SELECT user_id, epoch_us(event_time), NULL, label FROM labels),
        windows AS (SELECT user_id, t, label, {columns} FROM timeline WINDOW {frames})
        SELECT * FROM windows WHERE label IS NOT NULL"""


def rolling_columns(h: int) -> str:
    functions = {"sum": "sum", "count": "count", "avg": "avg", "min": "min", "max": "max", "stddev": "stddev_samp"}
    return ", ".join(f"{function}(amount) OVER w{h} AS {name}_{h}" for name, function in functions.items())
