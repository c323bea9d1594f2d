"""Time one job in one engine. `run.py` starts this afresh for each measurement, so no run warms another."""

import argparse
import importlib
import json
import time
from pathlib import Path

import memory
from task import Task


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("engine")
    parser.add_argument("job")
    parser.add_argument("data", type=Path)
    parser.add_argument("folder", type=Path, help="an empty folder, for figures.json and the engine's files")
    parser.add_argument("--save", action="store_true", help="leave the values in result.parquet")
    args = parser.parse_args()

    engine = importlib.import_module(f"with_{args.engine}")
    task: Task = engine.prepare(args.job, args.data, args.folder / "result.parquet")
    probe = memory.transom_worker(task.worker_workspace) if task.worker_workspace else memory.this_process()
    peak = memory.PeakMemory(probe)
    with peak:
        began = time.perf_counter()
        task.run()
        seconds = time.perf_counter() - began
    if args.save and task.save:
        task.save()
    (args.folder / "figures.json").write_text(json.dumps({"seconds": seconds, "peak_bytes": peak.bytes}))


if __name__ == "__main__":
    main()
