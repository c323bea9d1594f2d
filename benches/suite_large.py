"""The three main jobs in bounded memory, on the usual data and on ten times as much."""

from dataclasses import replace
from pathlib import Path

from harness import Harness, measure, verify
from report import Entry, Figures
from tables import damaged_copy
from workload import MAIN, Case

GIB = 1 << 30
# The labels do not grow: ten million rows of 21 columns would fill 1.7 GiB with the result alone.
SOURCES = {"1x": MAIN, "10x": replace(MAIN, events=10 * MAIN.events, users=10 * MAIN.users)}


def run(harness: Harness) -> None:
    cases = {
        size: replace(harness.case("materialize", source), memory_limit=2 * GIB, sampled=True)
        for size, source in SOURCES.items()
    }
    sizes = "; ".join(f"{size} is {case.source}" for size, case in cases.items()) + "; memory_limit 2 GiB"
    if {"materialize", "backfill"} & set(harness.jobs):
        with harness.entry("materialize and backfill", sizes) as (entry, scratch):
            for size, case in cases.items():
                offline_jobs(entry, case, scratch / size, harness.repeat)
            judge(entry, "materialize")
            judge(entry, "backfill")
    if "training" in harness.jobs:
        labels = f"{cases['1x'].source.labels:,} labels at both sizes, as ten times the result would fill the limit"
        with harness.entry("training", f"{sizes}; {labels}") as (entry, scratch):
            training = {f"training {size}": replace(case, job="training") for size, case in cases.items()}
            harness.take_turns(entry, scratch, {label: ("transom", case) for label, case in training.items()})
            for label, case in training.items():
                verify(entry, case, scratch / label)
            judge(entry, "training")


def offline_jobs(entry: Entry, case: Case, folder: Path, repeat: int) -> None:
    """Materialize a source with a damaged week, correct the week and backfill it. One table serves both jobs."""
    runs: dict[str, list[Figures]] = {"materialize": [], "backfill": []}
    for turn in range(repeat):
        copy = folder.with_name(f"{folder.name}-source-{turn}")
        correct = damaged_copy(case.data, copy)
        runs["materialize"].append(measure("transom", replace(case, data=copy), folder, save=False))
        correct()
        backfill = replace(case, job="backfill", data=copy, materialized=True)
        runs["backfill"].append(measure("transom", backfill, folder, save=True))
    for job, figures in runs.items():
        entry.show(f"{job} {folder.name}", figures)
    # Over all days, so this covers the rows of both jobs.
    verify(entry, case, folder)


def judge(entry: Entry, job: str) -> None:
    usual, large = (entry.runs[f"{job} {size}"] for size in SOURCES)
    entry.judge(f"{job} time, 10x vs. 1x", large.seconds / usual.seconds, "x", "at most", target=12)
    entry.judge(f"{job} peak at 10x", large.peak_bytes / GIB, " GiB", "under", target=2.5)
