"""Random views, random histories of their sources, and what each refresh must do. Nothing here uses Transom.

DuckDB keeps its own copy of every table and view, where each row also has the step at which it was written.
"""

import itertools
import random
from collections import Counter
from dataclasses import dataclass, field
from functools import cache

import duckdb
from random_queries import SUPPORTED, UNSUPPORTED, Queries, Query, scan

BUSY, QUIET = ["lake.a", "lake.b"], "lake.c"
ROUNDS, MOST_SCANS, MOST_ROWS = 3, 5, 400
WRITERS = ("write_table", "INSERT", "deltalake")
CHECKS = {"is_even": "v % 2 = 0", "small_key": "k < 4", "not_q": "s <> 'q' OR v > 3"}
PROPERTIES = ("delta.enableChangeDataFeed = true", "'team' = 'risk'")
CHANGES = {
    "append": 16,
    "append and compact": 3,
    "large append": 1.5,
    "empty append": 1.5,
    "update": 1.5,
    "delete": 1.5,
    "update of nothing": 1,
    "delete of nothing": 1,
    "overwrite": 1,
    "compact": 1,
    "set properties": 1.5,
}


@dataclass
class View:
    name: str
    query: Query
    checks: dict
    partition_by: str | None
    refreshed_at: int = 0
    dropped: int = 0

    @property
    def statement(self):
        checks = ", ".join(f"CONSTRAINT {name} CHECK ({test}) ON MISMATCH DROP" for name, test in self.checks.items())
        clauses = [checks and f"({checks})", self.partition_by and f"PARTITIONED BY ({self.partition_by})"]
        return " ".join(["CREATE MATERIALIZED LAKE VIEW", self.name, *filter(None, clauses), "AS", self.query.sql])

    @property
    def traits(self):
        is_child = not self.query.sources <= {*BUSY, QUIET}
        traits = {"constraint": self.checks, "partitioned": self.partition_by, "view over a view": is_child}
        return self.query.constructs | {trait for trait, holds in traits.items() if holds}


@dataclass
class Write:
    table: str
    rows: list
    writer: str = "write_table"
    mode: str = "append"


@dataclass
class Statement:
    sql: str


@dataclass
class Compact:
    table: str


@dataclass
class Outcome:
    """What one refresh of one view must give. The counts are None where the rules leave them open."""

    view: View
    strategies: set
    rows: Counter
    rows_changed: bool
    only_appends: bool
    rows_written: int | None
    rows_dropped: int | None


@dataclass
class Refresh:
    call: str
    outcomes: list = field(repr=False)
    views: list
    full: bool = False


def strategy(query, states):
    """The table of strategies. Each source is "unchanged", "appended" to, or else "rewritten"."""
    changed = {source for source, state in states.items() if state != "unchanged"}
    if not changed:
        return "NO_REFRESH"
    if query.is_supported and "rewritten" not in states.values() and changed.isdisjoint(query.fixed):
        return "INCREMENTAL"
    return "FULL"


class Oracle:
    def __init__(self):
        self.db = duckdb.connect(config={"threads": 1, "autoinstall_known_extensions": False})
        self.db.execute("CREATE SCHEMA lake")
        self.step = 0
        self.removals = []  # The table, the step, and the step that wrote the oldest row removed or updated.
        self.unknown_commits = []  # The view and the step, where the rules do not say what kind of commit it made.

    def create(self, name):
        self.db.execute(f"CREATE TABLE {name}_rows (k BIGINT, v BIGINT, s VARCHAR, step INTEGER)")
        self.db.execute(f"CREATE VIEW {name} AS SELECT k, v, s FROM {name}_rows")

    def rows(self, sql):
        return self.db.execute(sql).fetchall()

    def append(self, name, sql):
        self.step += 1
        self.db.execute(f"INSERT INTO {name}_rows SELECT *, {self.step} FROM ({sql})")

    def change(self, name, verb, where="true"):
        """Runs an UPDATE or DELETE, whose text up to the WHERE is `verb`, with {} for the table."""
        self.step += 1
        ((oldest,),) = self.rows(f"SELECT MIN(step) FROM {name}_rows WHERE {where}")
        if oldest is not None:
            self.removals.append((name, self.step, oldest))
        self.db.execute(f"{verb.format(f'{name}_rows')} WHERE {where}")

    def possible_states(self, source, since):
        if any(name == source and step > since for name, step in self.unknown_commits):
            return {"unchanged", "appended", "rewritten"}
        removed = [oldest for name, step, oldest in self.removals if name == source and step > since]
        ((new, total),) = self.rows(f"SELECT COUNT(*) FILTER (step > {since}), COUNT(*) FROM {source}_rows")
        if 2 * new > total or any(oldest <= since for oldest in removed):
            return {"rewritten"}
        net = "appended" if new else "unchanged"
        # A change to rows that the view never saw may count, or not.
        return {net, "appended", "rewritten"} if removed else {net}

    def refresh(self, view, *, full):
        sources = sorted(view.query.sources)
        states = [self.possible_states(source, view.refreshed_at) for source in sources]
        readings = [dict(zip(sources, reading, strict=True)) for reading in itertools.product(*states)]
        strategies = {"FULL"} if full else {strategy(view.query, reading) for reading in readings}

        passes = " AND ".join(f"({test})" for test in view.checks.values()) or "true"
        self.db.execute(f"CREATE OR REPLACE TABLE answer AS {view.query.duckdb_sql}")
        kept = f"SELECT k, v, s FROM answer WHERE {passes}"
        before, rows = Counter(self.rows(f"FROM {view.name}")), Counter(self.rows(kept))
        dropped = self.rows("SELECT COUNT(*) FROM answer")[0][0] - rows.total()

        if strategies == {"NO_REFRESH"}:
            assert rows == before
            counts = 0, 0
        elif strategies == {"INCREMENTAL"} and not view.query.has_aggregate:
            assert rows >= before
            counts = rows.total() - before.total(), dropped - view.dropped
            self.append(view.name, f"{kept} EXCEPT ALL FROM {view.name}")
        else:
            self.change(view.name, "DELETE FROM {}")
            self.append(view.name, kept)
            counts = (rows.total(), dropped) if strategies == {"FULL"} else (None, None)
            if strategies != {"FULL"}:
                self.unknown_commits.append((view.name, self.step))
        view.refreshed_at, view.dropped = self.step, dropped
        only_appends = not full and set().union(*states) - {"unchanged"} == {"appended"}
        return Outcome(view, strategies, rows, rows != before, only_appends, *counts)


def values_sql(rows):
    cells = (", ".join("NULL" if cell is None else repr(cell) for cell in row) for row in rows)
    return "VALUES " + ", ".join(f"({row})" for row in cells)


class Scenario:
    """The `steps` of one seed: tables, views, and then rounds of changes that each end in a refresh."""

    def __init__(self, seed):
        self.rng, self.oracle = random.Random(seed), Oracle()
        self.queries = Queries(self.rng, BUSY, QUIET)
        self.steps, self.views, self.changes = [], [], set()
        for table in (*BUSY, QUIET):
            self.oracle.create(table)
            self.write(table, self.rng.randint(8, 12), mode="error")

        # The seeds take the constructs in turn, so that a few of them reach all.
        first = self.add_view(list(SUPPORTED)[seed % len(SUPPORTED)])
        if self.rng.random() < 0.6:
            self.add_view(self.rng.choice(list(SUPPORTED)), parent=first)
        if seed % 2:
            parent = self.views[-1] if self.rng.random() < 0.2 else None
            self.add_view(list(UNSUPPORTED)[seed // 2 % len(UNSUPPORTED)], parent=parent)

        for table in BUSY:
            self.change("append", table)
        self.refresh(self.views)
        for _ in range(ROUNDS - 1):
            for _ in range(self.rng.choice([0, 1, 1, 2, 2, 3])):
                (kind,) = self.rng.choices(list(CHANGES), list(CHANGES.values()))
                self.change(kind, self.rng.choice([*BUSY, *BUSY, QUIET]))
            # A view that sits a round out finds several commits of its parent.
            self.refresh(self.views[:1] if self.rng.random() < 0.1 else self.views, full=self.rng.random() < 0.04)
        self.oracle.db.close()

    def add_view(self, construct, parent=None):
        query = next(filter(self.is_telling, (self.draw(construct, parent) for _ in range(200))))
        checks = dict(self.rng.sample(sorted(CHECKS.items()), self.rng.choice([0, 0, 0, 0, 1, 1, 2])))
        view = View(f"lake.view{len(self.views)}", query, checks, self.rng.choice([None] * 6 + ["s", "k"]))
        self.oracle.create(view.name)
        self.steps.append(Refresh("CREATE", [self.oracle.refresh(view, full=True)], [view.name], full=True))
        self.views.append(view)
        return view

    def draw(self, construct, parent):
        query = self.queries.build(construct, depth=2, first=parent and scan(parent.name))
        return self.queries.around(query) if self.rng.random() < 0.35 else query

    def is_telling(self, query):
        """Whether the query is quick, and has rows if its sources do."""
        if query.scans > MOST_SCANS:
            return False
        ((count,),) = self.oracle.rows(f"SELECT COUNT(*) FROM ({query.duckdb_sql})")
        return count <= MOST_ROWS and (count > 0 or self.rng.random() < 0.1)

    def write(self, table, count, **options):
        def cell(values):
            return None if self.rng.random() < 0.12 else self.rng.choice(values)

        rows = [(cell(range(6)), cell(range(-2, 7)), cell("pqr")) for _ in range(count)]
        if count > 1 and self.rng.random() < 0.5:
            rows[-1] = rows[0]
        if rows:
            self.oracle.append(table, values_sql(rows))
        self.steps.append(Write(table, rows, **options))

    def change(self, kind, table):
        self.changes.add(kind)
        if "append" in kind:
            size = len(self.oracle.rows(f"FROM {table}"))
            count = {"large append": size + 1, "empty append": 0}.get(kind, self.rng.randint(1, 4))
            self.write(table, count, writer=self.rng.choice(WRITERS))
        if "compact" in kind:
            self.steps.append(Compact(table))
        if kind == "overwrite":
            self.oracle.change(table, "DELETE FROM {}")
            self.write(table, self.rng.choice([0, 6, 10]), mode="overwrite")
        if kind == "set properties":
            self.steps.append(Statement(f"ALTER TABLE {table} SET TBLPROPERTIES ({self.rng.choice(PROPERTIES)})"))
        if kind.startswith(("update", "delete")):
            verb = "DELETE FROM {}" if "delete" in kind else "UPDATE {} SET v = COALESCE(v, 0) + 1"
            # No file's statistics can rule out the first condition, though no row meets it.
            nothing, something = ["v + k = 99", "k > 99"], [f"k = {self.rng.randrange(6)}", "s IS NULL", "v > 4"]
            where = self.rng.choice(nothing if "nothing" in kind else something)
            self.oracle.change(table, verb, where)
            self.steps.append(Statement(f"{verb.format(table)} WHERE {where}"))

    def refresh(self, views, *, full=False):
        outcomes = [self.oracle.refresh(view, full=full) for view in views]
        call = self.rng.choice(["REFRESH", "named views", "all views" if views == self.views else "REFRESH"])
        self.steps.append(Refresh(call, outcomes, [view.name for view in views], full))


scenario = cache(Scenario)
