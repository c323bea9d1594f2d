"""Makes a small workspace with one of everything, for `test_stored_workspaces.py` to open with every later version.

Run it before changing a stored format: `python tests/stored_workspaces.py tests/stored/<registry version>.tar.xz`.
"""

import sys
import tarfile
import tempfile
from pathlib import Path

from support import (
    LATEST,
    LIFETIME,
    PEAK,
    SCHEMA,
    SPEND,
    Workspace,
    create_function,
    daily_events,
    day,
    derived,
    full_name,
)

from transom.entities import OnlineStoreConfig, TableTrigger

PRINCIPAL = "owner"
CHANGED_DAYS = (10, 20)
ROWS = daily_events(n for n in range(40) if n not in CHANGED_DAYS) + daily_events(CHANGED_DAYS, scale=100.0)


def fill(folder):
    """Day 10 of the source is corrected and backfilled. Day 20 is corrected, and stale."""
    ws = Workspace(folder, principal=PRINCIPAL)
    ws.write(daily_events(range(40)))
    ws.fe.create_online_store(name="serving")
    online = OnlineStoreConfig(**SCHEMA, table_name_prefix="online", online_store_name="serving")
    ws.materialize(SPEND, PEAK, LIFETIME, online_config=online, tags={"team": "risk"})
    ws.write(ROWS, "overwrite")
    ws.backfill((day(10), day(11)), features=[SPEND, PEAK])
    ws.fe.materialize_features(features=[ws.create(LATEST)], online_config=online, trigger=TableTrigger())
    function = create_function(ws.fe, "double", "x DOUBLE", "return 2 * x")
    doubled = ws.register(derived("doubled", function, x=ws.fe.get_feature(full_name=full_name(SPEND))))
    ws.fe.create_feature_spec(name="main.features.spec", features=[doubled])
    ws.fe._core.create_token()


def anonymous(member):
    return member.replace(uid=0, gid=0, uname="", gname="", deep=False)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, tarfile.open(sys.argv[1], "w:xz") as archive:
        fill(Path(scratch, "workspace"))
        archive.add(Path(scratch, "workspace"), "workspace", filter=anonymous)
