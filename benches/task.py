"""What each engine's `prepare(case, folder)` returns, once the untimed set-up is done."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq


@dataclass(frozen=True)
class Task:
    run: Callable[[], object]
    """The timed part."""

    save: Callable[[], object] | None = None
    """Leaves the result for the check at `result_path`, or in Parquet files beside it, where `run` has not done so."""

    worker_workspace: Path | None = None
    """Set when the work, and so the memory to report, is in a Transom worker on this workspace."""


def result_path(folder: Path) -> Path:
    """Where a run in `folder` writes its values. Any earlier ones are removed."""
    shutil.rmtree(folder / "result", ignore_errors=True)
    (folder / "result").mkdir(parents=True)
    return folder / "result" / "values.parquet"


def result_files(folder: Path) -> list[str]:
    return [str(file) for file in folder.glob("result/*.parquet")]


def in_memory(compute: Callable[[], pa.Table], output: Path) -> Task:
    """A task that ends with a table in memory, so that writing it for the check is not timed."""
    results: list[pa.Table] = []
    return Task(run=lambda: results.append(compute()), save=lambda: pq.write_table(results[0], output))
