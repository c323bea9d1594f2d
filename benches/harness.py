"""Measure cases, each run in a new process, and check their values."""

import json
import os
import pickle
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import check
import generate
import pyarrow.parquet as pq
from report import SPEED, Entry, Figures, Report
from task import result_files
from workload import Case, Features, Source

PEERS = ("polars", "duckdb")


class JobFailed(Exception):
    pass


@dataclass(frozen=True)
class Harness:
    """What a suite is given."""

    cache: Path
    scale: float
    repeat: int
    jobs: Sequence[str]
    variants: Sequence[str]
    report: Report

    def case(self, job: str, source: Source, features: Features | None = None) -> Case:
        source = source.scaled(self.scale)
        return Case(job, source, generate.cached(self.cache, source), features or Features())

    @contextmanager
    def entry(self, name: str, size: str) -> Iterator[tuple[Entry, Path]]:
        """A new entry of the report, and a scratch folder. A job that fails ends only this entry."""
        entry = self.report.add(name, size)
        # Beside the data, because hard links cannot cross file systems.
        with tempfile.TemporaryDirectory(dir=self.cache) as scratch:
            try:
                yield entry, Path(scratch)
            except JobFailed as failure:
                entry.faults.append(str(failure))
                print(f"  FAILED: {failure}", flush=True)
        self.report.save()

    def take_turns(self, entry: Entry, scratch: Path, contenders: dict[str, tuple[str, Case]]) -> None:
        """Measure each engine and case in the folder named by its label, and leave its values there."""
        runs: dict[str, list[Figures]] = {label: [] for label in contenders}
        # In turns, so that a busy spell on the machine does not fall on one of them.
        for turn in range(1, self.repeat + 1):
            for label, (engine, case) in contenders.items():
                runs[label].append(measure(engine, case, scratch / label, save=turn == self.repeat))
        for label in contenders:
            entry.show(label, runs[label])

    def race(self, entry: Entry, scratch: Path, case: Case, **bounds: float) -> None:
        """Measure Transom beside the peers, and judge its speed against the faster one."""
        self.take_turns(entry, scratch, {engine: (engine, case) for engine in ("transom", *PEERS)})
        verify(entry, case, scratch / "transom", scratch / "duckdb")
        faster_peer = min(entry.runs[peer].seconds for peer in PEERS)
        entry.judge(SPEED, faster_peer / entry.runs["transom"].seconds, "x", "at least", **bounds)


def measure(engine: str, case: Case, folder: Path, *, save: bool) -> Figures:
    if folder.exists() and not case.materialized:
        shutil.rmtree(folder)
    folder.mkdir(exist_ok=True)
    (folder / "case.pickle").write_bytes(pickle.dumps(case))
    command = [sys.executable, str(Path(__file__).with_name("measure.py")), engine, str(folder)]
    threads = {"RAYON_NUM_THREADS": str(case.threads)} if case.threads else {}
    # Captured, so that progress bars and notices stay out of the table.
    done = subprocess.run(
        [*command, "--save"] if save else command, env=os.environ | threads, capture_output=True, text=True, check=False
    )
    if done.returncode:
        raise JobFailed(f"{case.job} in {engine} ended with status {done.returncode}\n{done.stdout}{done.stderr}")
    return Figures(**json.loads((folder / "figures.json").read_text()))


def verify(entry: Entry, case: Case, actual: Path, expected: Path | None = None) -> int:
    """Check the values in `actual` against DuckDB's, computed now unless given. Returns the number of rows."""
    if expected is None:
        expected = actual.with_name("expected")
        measure("duckdb", case, expected, save=True)
    files = result_files(actual)
    rows = sum(pq.read_metadata(file).num_rows for file in files)
    if not rows:
        raise JobFailed(f"{case.job} in transom gave no rows")
    entry.checked(actual.name, rows, check.mismatches(case, actual, expected), sampled=case.sampled)
    return rows
