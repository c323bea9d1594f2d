"""Progress bars, for terminals and notebooks only."""

import importlib.util
import sys
import time
from typing import Any

from transom._frame import in_notebook

_QUIET_SECONDS = 0.5


class Bar:
    """The core tells it how much of a call is done. A quick call shows nothing."""

    def __init__(self, label: str) -> None:
        self._label, self._due = label, time.monotonic() + _QUIET_SECONDS
        self._bar: Any = None

    def show(self, fraction: float) -> None:
        if self._bar is None and time.monotonic() >= self._due and _is_watched():
            # Without widgets, `tqdm.auto` warns before it falls back to text.
            module = "tqdm.auto" if in_notebook() and importlib.util.find_spec("ipywidgets") else "tqdm"
            layout = "{l_bar}{bar}| {elapsed}"
            self._bar = importlib.import_module(module).tqdm(desc=self._label, total=1, leave=False, bar_format=layout)
        if self._bar is not None:
            self._bar.n = fraction
            self._bar.refresh()

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()


def _is_watched() -> bool:
    return in_notebook() or (sys.stderr is not None and sys.stderr.isatty())
