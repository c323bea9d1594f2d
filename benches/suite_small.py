"""Transom's fixed costs. All but the import are timed in one process, as a test suite would meet them."""

import io
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import redirect_stderr
from functools import partial
from pathlib import Path
from statistics import median

import generate
import with_transom
from harness import Harness, verify
from workload import Case, Source

from transom import FeatureEngineeringClient

SOURCE = Source(events=1_000, users=10, files=1)
IMPORT = "import time; began = time.perf_counter(); import transom; print(time.perf_counter() - began)"


def run(harness: Harness) -> None:
    data = generate.cached(harness.cache, SOURCE)
    turns = range(harness.repeat)
    with harness.entry("fixed-costs", f"{SOURCE}; medians") as (entry, scratch):

        def judge(what: str, seconds: list[float], aim: float) -> None:
            entry.judge(what, 1_000 * median(seconds), " ms", "at most", aim=aim)

        judge("import", [float(subprocess.check_output([sys.executable, "-c", IMPORT])) for _ in turns], 100)
        judge("open a new workspace", [timed(partial(FeatureEngineeringClient, scratch / str(n))) for n in turns], 10)
        for job, aim in (("materialize", 50), ("backfill", 200)):
            case = Case(job, SOURCE, data)
            folders = [scratch / f"turn-{turn}" / job for turn in turns]
            judge(job, [time_job(case, folder) for folder in folders], aim)
            verify(entry, case, folders[-1])


def time_job(case: Case, folder: Path) -> float:
    with redirect_stderr(io.StringIO()):  # Keeps notices out of the report.
        task = with_transom.prepare(case, folder)
        seconds = timed(task.run)
    if task.save:
        task.save()
    return seconds


def timed(call: Callable[[], object]) -> float:
    began = time.perf_counter()
    call()
    return time.perf_counter() - began
