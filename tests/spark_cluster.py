"""A Spark cluster of two executor processes on loopback."""

import os
import sys
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import pyspark
from pyspark.sql import SparkSession

import transom


@contextmanager
def running_cluster(folder, *, memory_mib=1024, settings=None):
    environment = {
        "SPARK_LOCAL_IP": "127.0.0.1",
        "SPARK_LOCAL_HOSTNAME": "127.0.0.1",
        "SPARK_LOCAL_DIRS": str(folder),
        "SPARK_SCALA_VERSION": "2.13",
        # The cluster keeps its executors' logs under its home, which must not be the installed package.
        "SPARK_HOME": str(_home_in(Path(folder))),
        "PYSPARK_PYTHON": sys.executable,
    }
    settings = {
        "driver.host": "127.0.0.1",
        "driver.bindAddress": "127.0.0.1",
        "ui.enabled": "false",
        "ui.showConsoleProgress": "false",
        "executor.memory": f"{memory_mib}m",
        "executorEnv.PYTHONPATH": str(Path(transom.__file__).parents[1]),
        "scheduler.minRegisteredResourcesRatio": "1",
        "default.parallelism": "2",
        "sql.shuffle.partitions": "2",
        "sql.warehouse.dir": str(Path(folder, "warehouse")),
        "log.level": "OFF",
    } | (settings or {})
    with mock.patch.dict(os.environ, environment):
        builder = SparkSession.builder.master(f"local-cluster[2,1,{memory_mib}]")
        spark = builder.config(map={f"spark.{name}": value for name, value in settings.items()}).getOrCreate()
    try:
        yield spark
    finally:
        spark.stop()


def _home_in(folder):
    home = folder / "home"
    home.mkdir()
    for part in ("bin", "jars", "python"):
        (home / part).symlink_to(Path(pyspark.__file__).with_name(part))
    return home
