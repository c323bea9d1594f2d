"""What the parts of the client share."""

import os

from transom import _native
from transom.spark import SparkExecutor

Path = str | os.PathLike[str]


def warn(message: str) -> None:
    # Imported here to keep it out of every worker's start-up.
    import logging

    logging.getLogger("transom").warning(message)


class Base:
    _core: _native.Workspace
    _executor: SparkExecutor | None

    def _warn_of_no_scheduler(self) -> None:
        if not self._core.has_scheduler():
            warn("No scheduler is running. For later runs, start `transom serve` or call run_pending().")
