"""What the pytest fixtures are made of."""

import fcntl
import os
import time
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import datetime, timedelta, timezone
from pathlib import Path
from typing import IO
from unittest import mock

from transom import FeatureEngineeringClient, _current
from transom._arguments import checked
from transom.entities import BackfillState

__all__ = ["Clock"]

_SECONDS_TO_STOP = 30


class Clock:
    """Tells the real time until it is set or advanced, and from then on stands still. It can be a client's `clock`."""

    def __init__(self) -> None:
        self._now: datetime | None = None

    def __call__(self) -> datetime:
        return self.now

    @property
    def now(self) -> datetime:
        """In UTC."""
        return self._now or datetime.now(timezone.utc)

    @checked
    def set(self, now: datetime) -> None:
        """A time with no zone is in UTC."""
        self._now = now

    @checked
    def advance(self, by: timedelta) -> None:
        """Moves the time on, and stops it there."""
        self._now = self.now + by


@contextmanager
def _default_workspace(folder: Path, clock: Clock) -> Iterator[FeatureEngineeringClient]:
    """A client on a new workspace. Within the block that is the default one, and its clients go by `clock`."""
    with ExitStack() as stack:
        for name, value in (("TRANSOM_WORKSPACE", str(folder)), ("TRANSOM_REGISTRY", None)):
            stack.callback(_set_variable, name, os.environ.get(name))
            _set_variable(name, value)
        stack.enter_context(mock.patch.dict(_current.clocks, {os.path.realpath(folder): clock}))
        stack.enter_context(mock.patch.object(_current, "latest", None))
        fe = FeatureEngineeringClient()
        stack.callback(_stop_workers, fe, folder)
        yield fe


def _set_variable(name: str, value: str | None) -> None:
    if value is None:
        os.environ.pop(name, None)
    else:
        os.environ[name] = value


def _stop_workers(fe: FeatureEngineeringClient, folder: Path) -> None:
    with ExitStack() as stack:
        # A worker holds its log locked until it exits. Cancelling removes the log, so it is opened first.
        logs = []
        for path in folder.glob("operations/*.log"):
            with suppress(FileNotFoundError):
                logs.append(stack.enter_context(path.open()))
        for status in fe.list_backfills() if logs else ():
            if status.state in (BackfillState.PENDING, BackfillState.RUNNING):
                fe.cancel_backfill(backfill=status)
        deadline = time.monotonic() + _SECONDS_TO_STOP
        while any(map(_is_locked, logs)):
            if time.monotonic() > deadline:
                warnings.warn(f"a backfill in {folder} was cancelled, but its worker has yet to exit", stacklevel=1)
                return
            time.sleep(0.01)


def _is_locked(log: IO[str]) -> bool:
    try:
        fcntl.flock(log, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    return False
