"""Compare every value of Transom's result with a peer's."""

from pathlib import Path

import duckdb
from workload import DAY_US, OPERATORS, ROLLING_HOURS, SLIDING_DAYS, boundaries

# Sums depend on the order of addition, and a variance from sums of squares loses half its digits near zero.
TOLERANCE = {"sum": 1e-9, "count": 0, "avg": 1e-9, "min": 0, "max": 0, "stddev": 1e-4}


def mismatches(job: str, actual: Path, expected: Path) -> list[str]:
    """A line for each way in which the results differ: none if they agree."""
    with duckdb.connect(config={"temp_directory": str(actual.parent / "spill")}) as db:
        db.execute("SET enable_progress_bar = false")
        found, wanted = db.read_parquet(str(actual)), db.read_parquet(str(expected))
        found = found.select("*, epoch_us(event_time) AS t")
        if job != "training":
            wanted = wanted.select(f"*, day * {DAY_US} AS t")
        if job == "backfill":  # Transom's result is its whole table, and the peer's only the part recomputed.
            first, last = boundaries(job)
            found = found.filter(f"t BETWEEN {first * DAY_US} AND {last * DAY_US}")
        found.create_view("actual")
        wanted.create_view("expected")
        return compare(db, ROLLING_HOURS if job == "training" else SLIDING_DAYS)


def compare(db: duckdb.DuckDBPyConnection, windows: tuple[int, ...]) -> list[str]:
    faults = {
        "rows missing": "count(*) FILTER (a.t IS NULL)",
        "rows repeated": "count(*) - count(DISTINCT (coalesce(a.user_id, e.user_id), coalesce(a.t, e.t)))",
    }
    for window in windows:
        for operator in OPERATORS:
            column = f"{operator}_{window}"
            faults[f"wrong in {column}"] = f"count(*) FILTER (a.t IS NOT NULL AND {differs(operator, column)})"
    query = f"SELECT count(e.t), {', '.join(faults.values())} FROM actual a FULL JOIN expected e USING (user_id, t)"
    compared, *counts = db.sql(query).fetchall()[0]
    if not compared:
        return ["the peer returned no rows"]
    return [f"{count:,} {fault}" for fault, count in zip(faults, counts, strict=True) if count]


def differs(operator: str, column: str) -> str:
    # Transom closes a run of values with a row of blanks. The peers have no such row, so blanks are expected there.
    expected = f"coalesce(e.{column}, 0)" if operator in ("sum", "count") else f"e.{column}"
    close = f"abs(a.{column} - {expected}) <= {TOLERANCE[operator]} * (1 + abs({expected}))"
    return f"NOT coalesce({close}, a.{column} IS NULL AND {expected} IS NULL)"
