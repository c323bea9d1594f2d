"""A backfill held between its snapshot and its commit, while others act on the same table."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest
from deltalake import DeltaTable
from processes import opening_held, wait_until, workers
from support import PEAK, SOURCE, SPEND, assert_identical, daily_events, day, event

from transom.entities import BackfillState


@pytest.fixture
def long_history(ws):
    """Several slices of `SPEND` and `PEAK`, through day 200, with source rows ahead of the clock."""
    ws.clock.now = day(200)
    ws.write(daily_events(range(300)))
    ws.materialize(SPEND, PEAK)
    return ws


@contextmanager
def backfill_under_way(ws, late_day, *ranges):
    """Adds a late row, and holds a backfill of `SPEND` as it opens that row's file."""
    before = set(DeltaTable(ws.fe.table_location(SOURCE)).file_uris())
    ws.write([event("late", day(late_day), 1000.0)], "append")
    (late_file,) = set(DeltaTable(ws.fe.table_location(SOURCE)).file_uris()) - before
    with opening_held(Path(late_file.removeprefix("file://"))) as is_waited_for:
        status = ws.backfill(*ranges, features=[SPEND], wait=False)
        wait_until(is_waited_for)
        assert ws.status(status).state == BackfillState.RUNNING
        yield status


@pytest.mark.parametrize("other_day", [20, 150], ids=["in the same slice", "in another slice"])
def test_a_backfill_that_loses_its_race_keeps_what_the_winners_wrote(long_history, other_day):
    ws = long_history
    with backfill_under_way(ws, 10, (day(10), day(11)), (day(198), day(200))) as status:
        ws.write([event("a", day(other_day), -5.0)], "append")
        ws.backfill((day(other_day), day(other_day + 1)), features=[PEAK])
        ws.refresh(day(260))
    ws.wait(status)
    assert ws.series(SPEND, "late") == {day(11): 1000.0, day(12): 1000.0, day(13): 1000.0, day(14): 0.0}
    ws.backfill((day(10), day(11)), features=[PEAK])
    ws.backfill((day(other_day), day(other_day + 1)), features=[SPEND])
    assert_identical(ws.stored(), ws.fresh())


def test_a_backfill_that_loses_to_a_run_closes_its_last_row(long_history):
    ws = long_history
    with backfill_under_way(ws, 197, (day(197), day(198))) as status:
        # The run's own windows start at day 198, so it does not wait for the late row's file.
        ws.refresh(day(205))
    ws.wait(status)
    assert ws.series(SPEND, "late") == {day(198): 1000.0, day(199): 1000.0, day(200): 1000.0, day(201): 0.0}


def test_a_worker_paused_after_its_snapshot_is_fenced_by_a_cancel(long_history):
    ws = long_history
    old = ws.stored()
    with backfill_under_way(ws, 10, (day(10), day(11))) as status:
        (worker,) = workers(ws.folder)
        worker.suspend()
        version = DeltaTable(ws.offline_location()).version()
        assert ws.fe.cancel_backfill(backfill=status).state == BackfillState.CANCELLED
        assert DeltaTable(ws.offline_location()).version() == version + 1
    worker.resume()
    wait_until(lambda: not workers(ws.folder))
    assert ws.status(status).state == BackfillState.CANCELLED
    assert_identical(ws.stored(), old)
    assert {path.name for path in Path(ws.offline_location()).glob("*.parquet")} == {
        Path(uri).name for uri in DeltaTable(ws.offline_location()).file_uris()
    }


def test_a_backfill_reaches_boundaries_that_a_run_added_from_older_rows(long_history):
    ws = long_history
    ws.write([event("a", day(201), 1.0)], "append")
    newest = max(Path(ws.fe.table_location(SOURCE)).glob("*.parquet"), key=lambda path: path.stat().st_mtime_ns)
    ws.clock.now = day(202)
    with ThreadPoolExecutor(1) as pool, ExitStack() as run_held:
        is_waited_for = run_held.enter_context(opening_held(newest))
        run = pool.submit(ws.refresh)
        wait_until(is_waited_for)
        with backfill_under_way(ws, 199, (day(199), day(200))) as status:
            run_held.close()
            run.result()
    ws.wait(status)
    assert ws.series(SPEND, "late") == {day(200): 1000.0, day(201): 1000.0, day(202): 1000.0}
