"""Peak resident memory, by sampling.

`getrusage` would not do: it cannot see a detached worker, and on Linux a child inherits its parent's figure.
"""

import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import psutil

INTERVAL_SECONDS = 0.01


class PeakMemory:
    """While entered, keeps in `bytes` the most that `probe` returned."""

    def __init__(self, probe: Callable[[], int]) -> None:
        self.bytes = 0
        self._probe = probe
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._sample)

    def __enter__(self) -> None:
        self._thread.start()

    def __exit__(self, *exception: object) -> None:
        self._done.set()
        self._thread.join()

    def _sample(self) -> None:
        while True:
            self.bytes = max(self.bytes, self._probe())
            if self._done.wait(INTERVAL_SECONDS):
                return


def this_process() -> Callable[[], int]:
    process = psutil.Process()
    return lambda: process.memory_info().rss


def transom_worker(workspace: Path) -> Callable[[], int]:
    """A probe of the workspace's next worker. It is detached, so only its command line identifies it."""
    earlier = set(psutil.pids())

    def probe() -> int:
        resident = 0
        for pid in set(psutil.pids()) - earlier:
            with suppress(psutil.Error):  # It may have exited since the listing.
                process = psutil.Process(pid)
                command = process.cmdline()
                if "transom._worker" in command and str(workspace) in command:
                    resident = max(resident, process.memory_info().rss)
        return resident

    return probe
