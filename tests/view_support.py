"""Small tables for tests of lake views."""

from collections import Counter

import pyarrow as pa

ORDERS, PRODUCTS = "main.bronze.orders", "main.bronze.products"


def orders(ids, product=lambda n: n % 3):
    columns = {"id": list(ids), "product": [product(n) for n in ids], "quantity": [n % 5 for n in ids]}
    return pa.table(columns, pa.schema(dict.fromkeys(columns, pa.int64())))


def products(ids):
    return pa.table({"product": list(ids), "price": [10.0 * (n + 1) for n in ids]})


def rows(frame):
    return Counter(tuple(row.values()) for row in frame.to_arrow().to_pylist())


class Shop:
    """Twenty orders of three products."""

    def __init__(self, ws):
        self.ws, self.fe, self.queries = ws, ws.fe, {}
        self.fe.write_table(ORDERS, orders(range(20)))
        self.fe.write_table(PRODUCTS, products(range(3)))

    def add(self, table, new):
        self.fe.write_table(table, new, mode="append")

    def create(self, query, name="silver.v", *, clauses="", verb="CREATE"):
        self.queries[name] = query
        return self.one(f"{verb} MATERIALIZED LAKE VIEW {name} {clauses} AS {query}")

    def one(self, statement):
        (row,) = self.fe.sql(statement).to_arrow().to_pylist()
        return row

    def refresh(self, name="silver.v", how=""):
        """Refreshes a view with no constraint, and checks it against its query."""
        result = self.one(f"REFRESH MATERIALIZED LAKE VIEW {name} {how}")
        assert self.rows(name) == rows(self.fe.sql(self.queries[name]))
        return result

    def rows(self, name="silver.v"):
        return rows(self.fe.read_table(f"main.{name}"))


def doubled(orders, products):
    """A view defined in Python."""
    joined = orders.to_pandas().merge(products.to_pandas(), on="product")
    return joined[joined.quantity > 0].assign(twice=lambda frame: 2 * frame.price)[["id", "twice"]]


def broken(*sources):
    raise KeyError("price")


def no_frame(*sources):
    return [1, 2]
