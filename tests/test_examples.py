"""The examples, run as a user runs them."""

import os
import re
import subprocess
import sys
from pathlib import Path

EXAMPLES = Path(__file__).parent.parent / "examples"


def run(name, tmp_path):
    """The example's output. It must write only to the folder that it is given."""
    elsewhere = tmp_path / "elsewhere"
    elsewhere.mkdir()
    # With more threads than free cores, scikit-learn's OpenMP spins.
    env = os.environ | {"MLFLOW_DISABLE_TELEMETRY": "true", "DO_NOT_TRACK": "1", "OMP_NUM_THREADS": "1"}
    command = [sys.executable, EXAMPLES / name, tmp_path / "example"]
    done = subprocess.run(command, cwd=elsewhere, env=env, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    assert not list(elsewhere.iterdir())
    return done.stdout


def test_the_backfill_example_repairs_the_bad_week(tmp_path):
    before, after = run("flights.py", tmp_path).split("After the backfill")

    def longest_delay(text):
        return max(int(line.split()[-1]) for line in text.splitlines() if line.startswith("2013-"))

    assert longest_delay(after) < 24 * 60 < longest_delay(before)


def test_the_model_example_beats_chance_without_a_leak(tmp_path):
    output = run("late_flights.py", tmp_path)
    assert "models:/main.nyc.late_flights/1" in output
    # A model that saw each flight's own delay would score far higher.
    assert 0.65 < float(re.search(r"ROC AUC (\S+)", output)[1]) < 0.8
