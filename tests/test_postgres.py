"""What only a PostgreSQL store has: a password, TLS, connections and failures of its own."""

import subprocess
import uuid
from dataclasses import replace

import pytest
from support import SPEND, daily_events, day, full_name, raises_naming

from postgres import make_certificate
from transom.errors import InvalidParameterValue, OperationFailed

CONNECTIONS = "pg_stat_activity WHERE application_name = 'transom' AND datname = current_database()"
REFUSE_ROWS = "ALTER TABLE transom_online_rows ADD CONSTRAINT no_rows CHECK (false) NOT VALID"
ACCEPT_ROWS = "ALTER TABLE transom_online_rows DROP CONSTRAINT no_rows"


@pytest.fixture
def database(postgres, monkeypatch):
    """An empty database, so that every row and connection in it is this test's."""
    monkeypatch.setenv("PGPASSWORD", postgres.password)
    name = f"test_{uuid.uuid4().hex}"
    postgres.sql(f"CREATE DATABASE {name}")
    return replace(postgres, name=name)


def publish(ws, url):
    ws.create_store(url)
    ws.write(daily_events(range(20, 40)))
    ws.publish(SPEND)
    assert ws.served(SPEND) == [87, 87]
    return ws


@pytest.fixture
def published(storeless, database):
    return publish(storeless, database.url())


def test_the_password_is_in_no_file_of_the_workspace(published, database):
    def files_with(text):
        # By another process, since closing the registry's file here would drop this process's locks on it.
        return subprocess.run(["grep", "-rlF", text, published.folder], capture_output=True, text=True).stdout.split()

    assert files_with(database.name)
    assert files_with(database.password) == []


@pytest.mark.parametrize("password", [None, "not-the-password"])
def test_a_missing_or_wrong_password_is_explained_and_not_repeated(storeless, postgres, monkeypatch, password):
    monkeypatch.setenv("PGPASSWORD", password) if password else monkeypatch.delenv("PGPASSWORD", raising=False)
    with raises_naming(OperationFailed, "PGPASSWORD", f"127.0.0.1:{postgres.port}") as caught:
        storeless.create_store(postgres.url())
    assert "not-the-password" not in str(caught.value)
    assert storeless.fe.list_online_stores() == []


def test_a_url_with_a_password_or_a_mistake_is_refused_and_not_repeated(storeless, postgres):
    with_password = postgres.url().replace("@", f":{postgres.password}@")
    for url, name in [
        (with_password, "PGPASSWORD"),
        (postgres.url(password=postgres.password), "PGPASSWORD"),
        (with_password.replace("postgresql", "mysql"), "postgresql://"),
        (postgres.url(sslmode="strict"), "sslmode"),
    ]:
        with raises_naming(InvalidParameterValue, name) as caught:
            storeless.create_store(url)
        assert postgres.password not in str(caught.value)
    assert storeless.fe.list_online_stores() == []


@pytest.mark.parametrize("sslmode", ["disable", "require", "verify-full"])
def test_sslmode_decides_whether_connections_are_encrypted(storeless, database, sslmode):
    root = {"sslrootcert": database.root_certificate} if sslmode == "verify-full" else {}
    publish(storeless, database.url(sslmode=sslmode, **root))
    encrypted = database.sql(f"SELECT DISTINCT ssl FROM pg_stat_ssl NATURAL JOIN {CONNECTIONS}")
    assert encrypted == ("f" if sslmode == "disable" else "t")


def test_a_certificate_from_another_root_or_for_another_name_is_refused(storeless, database, tmp_path):
    other, root = make_certificate(tmp_path, "other"), database.root_certificate
    by_name = {"host": "localhost", "hostaddr": "127.0.0.1", "sslrootcert": root}
    for url in [
        database.url(sslmode="verify-full", sslrootcert=other),
        database.url(sslmode="verify-ca", sslrootcert=other),
        database.url(sslmode="verify-full"),
        database.url(sslmode="verify-full", **by_name),
    ]:
        with raises_naming(OperationFailed, "certificate"):
            storeless.create_store(url)
    assert storeless.create_store(database.url(sslmode="verify-ca", **by_name)).name == "serving"


def test_a_connection_is_reused_and_replaced_when_it_ends(published, database):
    def end_connections():
        return set(database.sql(f"SELECT pg_terminate_backend(pid, 10000) FROM {CONNECTIONS}").split())

    before = database.sql(f"SELECT max(backend_start) FROM {CONNECTIONS}")
    assert published.served(SPEND) == [87, 87]
    assert database.sql(f"SELECT max(backend_start) FROM {CONNECTIONS}") == before
    assert end_connections() == {"t"}
    assert published.served(SPEND) == [87, 87]
    assert end_connections() == {"t"}
    published.refresh(day(31))
    assert published.served(SPEND) == [90, 90]


@pytest.mark.parametrize("run", ["refresh_features", "run_pending"])
def test_a_failed_publication_leaves_the_old_values_until_the_next_run(published, database, run):
    database.sql(REFUSE_ROWS)
    with raises_naming(OperationFailed, "serving", "no_rows"):
        published.refresh(day(31))
    assert published.served(SPEND) == [87, 87]
    database.sql(ACCEPT_ROWS)
    assert len(getattr(published.fe, run)()) == 1
    assert published.served(SPEND) == [90, 90]


def test_a_backfill_that_cannot_publish_fails(published, database):
    published.write(daily_events(range(20, 40), scale=2.0), "overwrite")
    database.sql(REFUSE_ROWS)
    with raises_naming(OperationFailed, "no_rows"):
        published.backfill((None, None))
    database.sql(ACCEPT_ROWS)
    published.refresh()
    assert published.served(SPEND) == [174, 174]


def test_a_first_publication_that_fails_can_be_made_again(storeless, database):
    storeless.create_store(database.url())
    storeless.write(daily_events(range(20, 40)))
    database.sql(REFUSE_ROWS)
    with raises_naming(OperationFailed, "no_rows"):
        storeless.publish(SPEND)
    assert storeless.fe.list_materialized_features() == []
    database.sql(ACCEPT_ROWS)
    storeless.publish(SPEND)
    assert storeless.served(SPEND) == [87, 87]


def test_a_move_leaves_no_rows_behind_and_nor_does_a_deletion(published, database, tmp_path):
    moved = published.reopened(published.folder.rename(tmp_path / "moved"))
    moved.refresh(day(31))
    assert database.sql("SELECT count(*) FROM transom_online_rows") == "2"
    moved.fe.delete_feature(full_name(SPEND), cascade=True)
    assert database.sql("SELECT count(*) FROM transom_online_rows") == "0"
