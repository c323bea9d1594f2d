"""What an earlier version stored opens whole, and can be worked on."""

import json
import tarfile
from pathlib import Path

import pytest
from stored_workspaces import ROWS
from support import LATEST, LIFETIME, PEAK, SPEND, Workspace, assert_close, between, day, full_name, plain_rows

from transom.entities import BackfillState

ARCHIVES = sorted(Path(__file__).with_name("stored").glob("*.tar.xz"))


@pytest.fixture(params=ARCHIVES, ids=lambda archive: archive.name)
def old(request, tmp_path):
    with tarfile.open(request.param) as archive:
        archive.extractall(tmp_path, filter="data")
    ws = Workspace(tmp_path / "workspace")
    ws.rows, ws.features = ROWS, (SPEND, PEAK)
    return ws


def test_everything_is_there(old):
    fe = old.fe
    assert {m.feature_name for m in fe.list_materialized_features()} == {
        full_name(feature) for feature in (SPEND, PEAK, LIFETIME, LATEST)
    }
    assert [status.state for status in fe.list_backfills()] == [BackfillState.SUCCEEDED]
    assert [spec.name for spec in fe.list_feature_specs()] == ["main.features.spec"]
    assert len(json.loads(fe._core.list_tokens())) == 1
    spend = old.expected()[("a",), day(30)][SPEND.name]
    (latest,) = [row["x"] for row in ROWS if row["k"] == "a" and day(29) < row["ts"] <= day(30)]
    names = [full_name(SPEND), full_name(LATEST), "main.features.doubled"]
    assert fe.get_online_features(features=names, entities=[{"k": "a"}]) == [
        {SPEND.name: spend, LATEST.name: latest, "doubled": 2 * spend}
    ]


def test_it_is_backfilled_and_refreshed(old):
    fe, names = old.fe, [full_name(SPEND), full_name(PEAK)]
    assert fe.plan_backfill(features=names) == [between(day(20), day(21))]
    old.backfill((day(20), day(21)))
    old.clock.now = day(35)
    fe.refresh_features()
    offline = next(m for m in fe.list_materialized_features(feature_name=names[0]) if not m.is_online)
    rows = {((row["k"],), row["ts"]): row for row in plain_rows(fe.read_table(offline.table_name).to_arrow())}
    expected = old.expected()
    assert_close({key: {name: rows[key][name] for name in values} for key, values in expected.items()}, expected)
    assert rows[("a",), day(35)][LIFETIME.name] == old.expected(LIFETIME)[("a",), day(35)][LIFETIME.name]
