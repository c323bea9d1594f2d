"""Runs the code blocks of a page of the manual, in order, with the names that the pages take for granted."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[1]

PRELUDE = """
from datetime import datetime, timedelta
import pandas as pd
from transom import FeatureEngineeringClient
from transom.entities import *

fe = FeatureEngineeringClient()
days = pd.date_range(end=pd.Timestamp.now().floor("D") - pd.Timedelta(days=1), periods=20)
orders = pd.DataFrame({"user_id": 7, "ordered_at": days, "amount": 2.5, "city": "Oslo", "status": "paid"})
labels = pd.DataFrame({"user_id": 7, "ordered_at": days, "churned": 0})
fe.write_table("main.shop.orders", orders)
place = {"source": DeltaTableSource("main", "shop", "orders"), "entity": ["user_id"], "timeseries_column": "ordered_at"}
weekly = AggregationFunction(Sum("amount"), SlidingWindow(timedelta(days=7), timedelta(days=1)))
spend = feature = fe.create_feature(**place, function=weekly, catalog_name="main", schema_name="shop")
features, last_city = [spend], Feature(**place, function=ColumnSelection("city"))
store = OfflineStoreConfig("main", "shop", "features")
"""


def blocks(page):
    return re.findall(r"^```(python|sql)\n(.*?)^```", (ROOT / page).read_text(), re.S | re.M)


def run_page(page, setup="", addresses=None, **names):
    """`addresses` replaces texts, so that the page reaches only the tests' own servers."""
    exec(PRELUDE + setup, names)
    for language, code in blocks(page):
        for written, own in (addresses or {}).items():
            code = code.replace(written, own)
        if language == "sql":
            names["fe"].sql(code)
        else:
            exec(compile(code, page, "exec"), names)
    return names
