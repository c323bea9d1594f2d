import multiprocessing

import pytest

pytest.register_assert_rewrite("processes", "support")

from processes import kill, workers  # noqa: E402
from support import PEAK, SPEND, Workspace, daily_events  # noqa: E402


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """No test can reach a real workspace, or leave a process behind."""
    monkeypatch.setenv("TRANSOM_WORKSPACE", str(tmp_path / "default"))
    yield
    for child in multiprocessing.active_children():
        child.kill()
    for worker in workers(tmp_path):
        kill(worker)


@pytest.fixture
def ws(tmp_path):
    """An empty workspace whose clock says day 30."""
    return Workspace(tmp_path / "workspace")


@pytest.fixture
def fe(ws):
    return ws.fe


@pytest.fixture
def loaded(ws):
    """Two entities with an event on each of days 0 to 39, so the last ten lie ahead of the clock."""
    ws.write(daily_events(range(40)))
    return ws


@pytest.fixture
def materialized(loaded):
    """`SPEND` and `PEAK` in one offline table, through day 30."""
    loaded.materialize(SPEND, PEAK)
    return loaded


@pytest.fixture
def corrected(materialized):
    """Days 10 and 11 of the source have changed since they were materialized."""
    days = (10, 11)
    rows = daily_events(n for n in range(40) if n not in days) + daily_events(days, scale=100.0)
    materialized.write(rows, "overwrite")
    return materialized
