"""What each engine's `prepare(job, data, output)` returns, once the untimed set-up is done."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Task:
    run: Callable[[], object]
    """The timed part."""

    save: Callable[[], object] | None = None
    """Writes the result to `output` as Parquet for the check, where `run` has not done so."""

    worker_workspace: Path | None = None
    """Set when the work, and so the memory to report, is in a Transom worker on this workspace."""
