"""What each engine's `prepare(job, data, output)` returns, once the untimed set-up is done."""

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
    """Writes the result to `output` as Parquet for the check, where `run` has not done so."""

    worker_workspace: Path | None = None
    """Set when the work, and so the memory to report, is in a Transom worker on this workspace."""


def in_memory(compute: Callable[[], pa.Table], output: Path) -> Task:
    """A task that ends with a table in memory, so that writing it for the check is not timed."""
    results: list[pa.Table] = []
    return Task(run=lambda: results.append(compute()), save=lambda: pq.write_table(results[0], output))
