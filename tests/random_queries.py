"""Random nested queries that mean the same in Spark and DuckDB, each with what the refresh rules need to know of it.

Every relation has the columns `k`, `v` (integers) and `s` (a string), so that any query can stand for any table.
"""

import itertools
import re
from dataclasses import dataclass, replace

# In a template, {a}, {b} and {c} are inputs that may grow under an incremental refresh, and {fixed} one that may not.
# {k}, {v}, {s} and {test} are expressions over the alias `x`, and {agg} an aggregate. Aliases are made unique later.
_PAIR = "SELECT x.k, x.v + COALESCE(y.v, 0) AS v, y.s FROM"
_ROWS = "SELECT x.k, x.v, x.s FROM {a} x"
_ORDER = "x.k NULLS FIRST, x.v DESC NULLS LAST, x.s NULLS FIRST"
_GROUPS = "SELECT x.k, {agg} AS v, MIN(x.s) AS s FROM {a} x GROUP BY x.k"

SUPPORTED = {
    "expressions": ["SELECT {k} AS k, {v} AS v, {s} AS s FROM {a} x"],
    "where": [_ROWS + " WHERE {test}"],
    "inner join": [
        _PAIR + " {a} x INNER JOIN {b} y ON x.k = y.k",
        _PAIR + " {a} x JOIN {b} y ON x.k = y.k AND x.v <= y.v",
        _PAIR + " {a} x JOIN {b} y ON {k} = y.k WHERE {test}",
    ],
    "self-join": [_PAIR + " {a} x JOIN {a} y ON x.k = y.k", _PAIR + " {a} x JOIN {a} y ON x.v = y.k"],
    "three-way join": [
        "SELECT z.k, x.v - y.v AS v, z.s FROM {a} x JOIN {b} y ON x.k = y.k JOIN {c} z ON y.k = z.k",
        "SELECT x.k, z.v, y.s FROM {a} x JOIN {b} y ON x.k = y.k JOIN {c} z ON y.v = z.k",
    ],
    "union all": [_ROWS + " UNION ALL SELECT y.k, y.v, y.s FROM {b} y", _ROWS + " UNION ALL SELECT 1, 2, 'q'"],
    "CTE used twice": [
        "WITH w AS (" + _ROWS + " WHERE {test}) SELECT y.k, z.v, y.s FROM w y JOIN w z ON y.k = z.k",
        "WITH w AS (" + _ROWS + ") SELECT y.k, y.v, y.s FROM w y UNION ALL SELECT z.v, z.k, z.s FROM w z",
    ],
    "left join": [
        _PAIR + " {a} x LEFT JOIN {fixed} y ON x.k = y.k",
        _PAIR + " {a} x LEFT OUTER JOIN {fixed} y ON x.k = y.k AND {test}",
        _ROWS + " LEFT JOIN {fixed} y ON x.v = y.k WHERE y.v IS NULL",
    ],
    "semi join": [
        _ROWS + " LEFT SEMI JOIN {fixed} y ON x.k = y.k",
        _ROWS + " LEFT SEMI JOIN {fixed} y ON x.k = y.k AND x.v <> y.v",
    ],
    "scalar subquery": [
        "SELECT x.k, x.v - (SELECT MAX(y.v) FROM {fixed} y) AS v, x.s FROM {a} x",
        _ROWS + " WHERE x.v > (SELECT MIN(y.v) FROM {fixed} y)",
    ],
    "correlated scalar subquery": [
        "SELECT x.k, (SELECT COUNT(*) FROM {fixed} y WHERE y.k = x.k) AS v, x.s FROM {a} x",
        _ROWS + " WHERE x.v <= (SELECT SUM(y.v) FROM {fixed} y WHERE y.k = x.k)",
    ],
    "IN": [
        _ROWS + " WHERE x.k IN (SELECT y.k FROM {fixed} y)",
        _ROWS + " WHERE x.v NOT IN (SELECT y.k FROM {fixed} y WHERE y.v > 3)",
    ],
    "correlated IN": [_ROWS + " WHERE x.k IN (SELECT y.k FROM {fixed} y WHERE y.s = x.s)"],
    "EXISTS": [_ROWS + " WHERE EXISTS (SELECT 1 FROM {fixed} y WHERE y.v > 3)"],
    "correlated EXISTS": [
        _ROWS + " WHERE EXISTS (SELECT 1 FROM {fixed} y WHERE y.k = x.k)",
        _ROWS + " WHERE NOT EXISTS (SELECT 1 FROM {fixed} y WHERE y.k = x.k AND y.v > x.v)",
        _ROWS + " WHERE {test} OR EXISTS (SELECT 1 FROM {fixed} y WHERE y.k = x.v)",
    ],
    "group by": [
        _GROUPS,
        "SELECT x.k, {agg} AS v, x.s FROM {a} x GROUP BY x.k, x.s",
        "SELECT x.k % 3 AS k, {agg} - COUNT(x.s) AS v, MAX(x.s) AS s FROM {a} x GROUP BY x.k % 3",
    ],
    # A group may enter these views, or leave them, as it grows.
    "having": [
        _GROUPS + " HAVING COUNT(*) % 2 = 1",
        _GROUPS + " HAVING SUM(x.v) > 2",
        _GROUPS + " HAVING COUNT(*) < 3",
    ],
    "key not selected": [
        "SELECT COUNT(*) AS k, {agg} AS v, MAX(x.s) AS s FROM {a} x GROUP BY x.k",
        "SELECT COUNT(x.v) AS k, {agg} AS v, x.s FROM {a} x GROUP BY x.k, x.s",
    ],
    "global aggregate": [
        "SELECT COUNT(*) % 5 AS k, {agg} AS v, MAX(x.s) AS s FROM {a} x",
        "SELECT MIN(x.k) AS k, {agg} AS v, MIN(x.s) AS s FROM {a} x WHERE {test}",
    ],
    "aggregate under a join": [
        "SELECT y.k, y.v + z.v AS v, z.s FROM (" + _GROUPS + ") y JOIN {b} z ON y.k = z.k",
        "SELECT y.k, y.v, z.s FROM (" + _GROUPS + ") y LEFT JOIN {fixed} z ON y.k = z.k",
    ],
    "aggregate under an aggregate": [
        "SELECT COUNT(*) AS k, MIN(y.v) AS v, y.s FROM (" + _GROUPS + ") y GROUP BY y.s",
        "SELECT y.v AS k, COUNT(*) AS v, MAX(y.s) AS s FROM (" + _GROUPS + ") y GROUP BY y.v",
    ],
}

UNSUPPORTED = {
    "distinct": ["SELECT DISTINCT x.k, x.v % 2 AS v, x.s FROM {a} x"],
    "union": [_ROWS + " UNION SELECT y.k, y.v, y.s FROM {b} y"],
    "window function": [
        "SELECT x.k, SUM(x.v) OVER (PARTITION BY x.k) AS v, x.s FROM {a} x",
        "SELECT x.k, CAST(ROW_NUMBER() OVER (ORDER BY " + _ORDER + ") AS BIGINT) AS v, x.s FROM {a} x",
    ],
    "avg": [_GROUPS.replace("{agg}", "CAST(FLOOR(AVG(x.v)) AS BIGINT)")],
    "count distinct": [_GROUPS.replace("{agg}", "COUNT(DISTINCT x.v)")],
    "right join": [_PAIR + " {a} x RIGHT JOIN {b} y ON x.k = y.k"],
    "full join": [_PAIR + " {a} x FULL OUTER JOIN {b} y ON x.k = y.k"],
    "anti join": [_ROWS + " LEFT ANTI JOIN {fixed} y ON x.v = y.k"],
    "limit": [_ROWS + " ORDER BY " + _ORDER + " LIMIT 6"],
    "current_date": [_ROWS + " WHERE current_date() > DATE '2000-01-01'"],
}

EXPRESSIONS = {
    "k": ["x.k", "x.k % 4", "COALESCE(x.k, 0)", "ABS(x.v)"],
    "v": ["x.v * 2 - x.k", "CASE WHEN x.s = 'p' THEN x.k ELSE -x.v END", "NULLIF(x.v, 1)", "LENGTH(x.s) + x.v"],
    "s": ["UPPER(x.s)", "x.s || 'q'", "COALESCE(x.s, 'p')", "CASE WHEN x.v > 2 THEN x.s END"],
    "test": ["x.v > 0", "x.k IS NOT NULL", "(x.s <> 'p' OR x.v IS NULL)", "x.k IN (0, 1, 2, 4)", "NOT (x.v = x.k)"],
    "agg": ["SUM(x.v)", "SUM(x.v * x.k)", "COUNT(*)", "COUNT(x.v)", "MIN(x.v)", "MAX(x.v)"],
}


@dataclass(frozen=True)
class Query:
    sql: str
    sources: frozenset
    fixed: frozenset = frozenset()
    """The sources under the right side of a LEFT or SEMI join, or under a subquery in an expression."""

    constructs: frozenset = frozenset()
    scans: int = 1

    @property
    def is_supported(self):
        return self.constructs.isdisjoint(UNSUPPORTED)

    @property
    def has_aggregate(self):
        return any(f"{function}(" in self.sql for function in ("SUM", "COUNT", "MIN", "MAX"))

    @property
    def duckdb_sql(self):
        return self.sql.replace("LEFT SEMI", "SEMI").replace("LEFT ANTI", "ANTI")


def scan(name, scans=1):
    return Query(name, frozenset([name]), scans=scans)


class Queries:
    """Draws queries. Inputs that must not change mostly read `quiet`, or few refreshes would be incremental."""

    def __init__(self, rng, busy, quiet):
        self.rng, self.busy, self.quiet = rng, busy, quiet
        self.numbers = itertools.count()

    def around(self, inner):
        return self.build(self.rng.choice(list(SUPPORTED)), depth=0, first=_as_input(inner))

    def build(self, construct, *, depth, first=None, is_fixed=False):
        """A query with `construct` on top, and supported ones up to `depth` levels below."""
        number = next(self.numbers)
        template = _numbered(self.rng.choice((SUPPORTED | UNSUPPORTED)[construct]), number)
        slots = [slot for slot in ("a", "b", "c", "fixed") if f"{{{slot}}}" in template]
        inputs = {slot: self._input(depth, is_fixed or slot == "fixed") for slot in slots}
        if first:
            inputs["a"] = first
        expressions = {slot: _numbered(self.rng.choice(options), number) for slot, options in EXPRESSIONS.items()}
        uses = 2 if construct in ("self-join", "CTE used twice") else 1
        return Query(
            sql=template.format(**expressions, **{slot: query.sql for slot, query in inputs.items()}),
            sources=_union(query.sources for query in inputs.values()),
            fixed=_union(query.sources if slot == "fixed" else query.fixed for slot, query in inputs.items()),
            constructs=_union(query.constructs for query in inputs.values()) | {construct},
            scans=uses * sum(query.scans for query in inputs.values()),
        )

    def _input(self, depth, is_fixed):
        if depth and self.rng.random() < 0.45:
            return _as_input(self.build(self.rng.choice(list(SUPPORTED)), depth=depth - 1, is_fixed=is_fixed))
        usual = [self.quiet] if is_fixed else self.busy
        return scan(self.rng.choice(usual if self.rng.random() < 0.85 else [*self.busy, self.quiet]))


def _numbered(text, number):
    return re.sub(r"\b[wxyz]\b", rf"\g<0>{number}", text)


def _as_input(query):
    if not query.constructs:
        return query
    return replace(query, sql=f"({query.sql})", constructs=query.constructs | {"subquery in FROM"})


def _union(sets):
    return frozenset().union(*sets)
