"""How Transom's time depends on the window's length and on the number of threads."""

from dataclasses import replace

from harness import Harness, verify
from workload import MAIN, Features, Source

# Two years, so that events also leave the long window. Dense, so that both windows give about as many rows.
TWO_YEARS = Source(events=10_000_000, users=6_000, days=730)


def run(harness: Harness) -> None:
    window_length(harness)
    threads(harness)


def window_length(harness: Harness) -> None:
    base = replace(harness.case("materialize", TWO_YEARS), sampled=True)
    cases = {f"{days}-day": replace(base, features=Features(windows=(days,))) for days in (7, 365)}
    with harness.entry("window-length", str(base.source)) as (entry, scratch):
        harness.take_turns(entry, scratch, {label: ("transom", case) for label, case in cases.items()})
        # The two have the same columns, so the ratio per row is the ratio per value.
        short, long = (entry.runs[name].seconds / verify(entry, case, scratch / name) for name, case in cases.items())
        entry.judge("cost per value, 365 days vs. 7", long / short, "x", "at most", target=1.3)


def threads(harness: Harness) -> None:
    case = replace(harness.case("materialize", MAIN), sampled=True)
    counts = {"one-thread": 1, "two-threads": 2}
    with harness.entry("threads", f"{case.source}; {case.features}") as (entry, scratch):
        harness.take_turns(entry, scratch, {name: ("transom", replace(case, threads=n)) for name, n in counts.items()})
        for name in counts:
            verify(entry, case, scratch / name)
        one, two = (entry.runs[name].seconds for name in counts)
        entry.judge("speed of two threads vs. one", one / two, "x", "at least", target=1.7)
