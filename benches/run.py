"""Time Transom beside Polars and DuckDB, and check its values against DuckDB's.

At scale 1 the source is a Delta table of 20 million events by 50,000 users over 180 days.

  materialize  12 features (6 operators over 7 and 30 days, sliding daily), written for every user and day
  backfill     the same features, written again wherever a window overlaps one corrected week
  training     18 features (6 operators over the last hour, week and 30 days) for a million labels, in memory

The peers get every advantage: they pre-aggregate by day, read the table's Parquet files directly, write plain
Parquet with no commit, and use the quick but unsafe sum-of-squares variance. Imports and set-up are not timed.
Transom is timed from its public call to the return, which for a backfill includes starting the worker process.
The memory shown for its backfill is that worker's.
"""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import check
import workload

PEERS = ("polars", "duckdb")
ENGINES = ("transom", *PEERS)
ROW = "{:<12} {:<8} {:>8} {:>24} {:>9}"


@dataclass(frozen=True)
class Figures:
    seconds: float
    peak_bytes: int


def main() -> int:
    args = parse_arguments()
    cache = args.data.resolve()
    data = workload.cached(cache, args.scale)
    print(f"Scale {args.scale:g}, best of {args.repeat}, data in {data}\n")
    print(ROW.format("job", "engine", "seconds", "speed vs. faster peer", "peak MiB"), flush=True)
    # A list, so that one job's mismatch does not stop the next job.
    agreed = [run_job(job, data, args.repeat) for job in args.jobs]
    return 0 if all(agreed) else 1


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the size of the data (default: 1)")
    parser.add_argument("--jobs", nargs="+", choices=workload.JOBS, default=workload.JOBS, help="default: all")
    parser.add_argument("--repeat", type=int, default=3, help="runs of each job in each engine (default: 3)")
    cache = Path(tempfile.gettempdir(), "transom-bench")
    parser.add_argument("--data", type=Path, default=cache, help="keeps the generated data (default: %(default)s)")
    args = parser.parse_args()
    if not 0.001 <= args.scale < float("inf"):
        parser.error("--scale must be at least 0.001")
    if args.repeat < 1:
        parser.error("--repeat must be at least 1")
    return args


def run_job(job: str, data: Path, repeat: int) -> bool:
    """Print the job's figures, and return whether Transom's values were right."""
    runs: dict[str, list[Figures]] = {engine: [] for engine in ENGINES}
    # Beside the data, because hard links cannot cross file systems.
    with tempfile.TemporaryDirectory(dir=data.parent) as scratch:
        folders = {engine: Path(scratch, engine) for engine in ENGINES}
        # The engines take turns, so that a busy spell on the machine does not fall on one of them.
        for turn in range(1, repeat + 1):
            for engine in ENGINES:
                runs[engine].append(measure(engine, job, data, folders[engine], save=turn == repeat))
        report(job, runs)
        faults = check.mismatches(job, folders["transom"] / "result.parquet", folders["duckdb"] / "result.parquet")
    verdict = f"MISMATCH with DuckDB: {'; '.join(faults)}" if faults else "Transom's values match DuckDB's"
    print(f"{job:<12} {verdict}\n", flush=True)
    return not faults


def measure(engine: str, job: str, data: Path, folder: Path, *, save: bool) -> Figures:
    if folder.exists():
        shutil.rmtree(folder)
    folder.mkdir()
    command = [sys.executable, str(Path(__file__).with_name("measure.py")), engine, job, str(data), str(folder)]
    # Captured, so that progress bars and notices stay out of the table.
    done = subprocess.run([*command, "--save"] if save else command, capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(f"{done.stdout}{done.stderr}\nThe {job} job failed in {engine}, with status {done.returncode}.")
    return Figures(**json.loads((folder / "figures.json").read_text()))


def report(job: str, runs: dict[str, list[Figures]]) -> None:
    best = {engine: min(run.seconds for run in runs[engine]) for engine in ENGINES}
    faster_peer = min(best[peer] for peer in PEERS)
    for engine, seconds in best.items():
        peak = max(run.peak_bytes for run in runs[engine])
        mebibytes = f"{peak >> 20:,}" if peak else "not seen"
        print(ROW.format(job, engine, f"{seconds:.2f}", f"{faster_peer / seconds:.2f}x", mebibytes), flush=True)


if __name__ == "__main__":
    sys.exit(main())
