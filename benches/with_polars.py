"""The jobs as a skilled user would write them in Polars."""

from pathlib import Path

import polars as pl
from task import Task, in_memory
from workload import DAY_US, DAYS, HOUR_US, LONGEST, ROLLING_HOURS, SLIDING_DAYS, boundaries, event_files

amount, day, event_time = pl.col("amount"), pl.col("day"), pl.col("event_time")


def prepare(job: str, data: Path, output: Path) -> Task:
    events = pl.scan_parquet(event_files(data))
    if job == "training":
        return in_memory(lambda: rolling(events, pl.scan_parquet(data / "labels.parquet")).to_arrow(), output)
    return Task(run=lambda: sliding(events, *boundaries(job)).write_parquet(output, compression="snappy"))


def sliding(events: pl.LazyFrame, first: int, last: int) -> pl.DataFrame:
    start, end = (pl.lit(d * DAY_US).cast(pl.Datetime("us", "UTC")) for d in (first - LONGEST, last))
    daily = (
        events.filter(event_time.is_between(start, end, "left"))
        .group_by("user_id", day=event_time.dt.epoch("us") // DAY_US + 1)
        .agg(
            s=amount.sum(), n=amount.count().cast(pl.Int64), lo=amount.min(), hi=amount.max(), q=(amount * amount).sum()
        )
        .collect()
        .lazy()
    )
    # Each user's days are padded by the longest window, so one ungrouped pass serves them all.
    grid = (
        daily.group_by("user_id")
        .agg(a=day.min(), b=day.max() + LONGEST)
        .select("user_id", day=pl.int_ranges("a", "b"))
        .explode("day")
        .join(daily, on=["user_id", "day"], how="left", maintain_order="left")
    )
    windows = grid.select("user_id", "day", *(column for d in SLIDING_DAYS for column in sliding_columns(d)))
    return windows.filter(day.is_between(first, last), pl.col(f"count_{LONGEST}") > 0).collect()


def sliding_columns(d: int) -> list[pl.Expr]:
    s, n, q = (pl.col(column).fill_null(0).rolling_sum(d, min_samples=1) for column in "snq")
    return [
        s.alias(f"sum_{d}"),
        n.alias(f"count_{d}"),
        pl.when(n > 0).then(s / n).alias(f"avg_{d}"),
        pl.col("lo").rolling_min(d, min_samples=1).alias(f"min_{d}"),
        pl.col("hi").rolling_max(d, min_samples=1).alias(f"max_{d}"),
        pl.when(n > 1).then(((q - s * s / n).clip(0) / (n - 1)).sqrt()).alias(f"stddev_{d}"),
    ]


def rolling(events: pl.LazyFrame, labels: pl.LazyFrame) -> pl.DataFrame:
    # Users are laid end to end on one time axis, a window apart, so one ungrouped pass serves them all.
    axis = event_time.dt.epoch("us") + pl.col("user_id") * (DAYS * DAY_US + max(ROLLING_HOURS) * HOUR_US)
    timeline = pl.concat([events.drop("merchant_id"), labels], how="diagonal").sort("user_id", "event_time")
    frame = timeline.with_columns(axis=axis).collect()
    labelled = frame["label"].is_not_null()
    out = frame.filter(labelled)
    for h in ROLLING_HOURS:
        window = f"{h * HOUR_US}i"
        columns = frame.select(
            amount.rolling_sum_by("axis", window, closed="left").alias(f"sum_{h}"),
            amount.is_not_null().cast(pl.Int64).rolling_sum_by("axis", window, closed="left").alias(f"count_{h}"),
            amount.rolling_min_by("axis", window, closed="left").alias(f"min_{h}"),
            amount.rolling_max_by("axis", window, closed="left").alias(f"max_{h}"),
            amount.rolling_std_by("axis", window, closed="left").alias(f"stddev_{h}"),
        ).filter(labelled)
        out = out.hstack(columns).with_columns((pl.col(f"sum_{h}") / pl.col(f"count_{h}")).alias(f"avg_{h}"))
    return out
