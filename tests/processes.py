"""Child processes, and control over the backfill workers of a test's own workspace."""

import fcntl
import multiprocessing
import os
import signal
import socket
import tempfile
import time
import traceback
from contextlib import contextmanager, suppress
from pathlib import Path
from unittest import mock

import psutil
import pytest

SPAWN = multiprocessing.get_context("spawn")


def wait_until(condition, seconds=60):
    """Poll `condition` until it is true, and return its value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still waiting after {seconds} s"
        time.sleep(0.02)
    return value


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def _report(pipe, function, arguments):
    try:
        pipe.send((True, function(*arguments)))
    except BaseException:
        pipe.send((False, traceback.format_exc()))


class Child:
    """A module-level function running in a new interpreter, which inherits the environment."""

    def __init__(self, function, *arguments, context=SPAWN):
        self._pipe, sender = context.Pipe(duplex=False)
        self.process = context.Process(target=_report, args=(sender, function, arguments), daemon=True)
        self.process.start()
        sender.close()

    def result(self):
        assert self._pipe.poll(90), "the child process hangs"
        succeeded, value = self._pipe.recv()
        self.process.join(20)
        assert succeeded, value
        return value


def race(function, arguments):
    """The results of `function(barrier, *each)`, one process for each tuple of `arguments`."""
    barrier = SPAWN.Barrier(len(arguments), timeout=60)
    children = [Child(function, barrier, *each) for each in arguments]
    return [child.result() for child in children]


def workers(folder):
    """The live backfill workers of the workspaces at or under `folder`."""
    found = []
    for process in psutil.process_iter(["cmdline"]):
        command = process.info["cmdline"] or []
        if command[-3:-2] == ["transom._worker"] and Path(command[-2]).is_relative_to(folder):
            found.append(process)
    return found


def kill(process):
    with suppress(psutil.NoSuchProcess):
        process.kill()


_GATE = """
import fcntl, sys

if "transom._worker" in sys.orig_argv:
    with open(__file__) as gate:
        fcntl.flock(gate, fcntl.LOCK_SH)
"""


@contextmanager
def backfills_held(folder):
    """Workers started inside the block wait in Python's start-up until it ends, so their backfills stay PENDING."""
    gate = Path(tempfile.mkdtemp(dir=folder.parent), "sitecustomize.py")
    gate.write_text(_GATE)
    with gate.open() as lock, mock.patch.dict(os.environ, PYTHONPATH=str(gate.parent)):
        fcntl.flock(lock, fcntl.LOCK_EX)
        try:
            yield
        finally:
            fcntl.flock(lock, fcntl.LOCK_UN)


def queued_worker(folder):
    """The workspace's one worker, once it is held."""
    (worker,) = wait_until(lambda: workers(folder))
    wait_until(lambda: any(file.path.endswith("sitecustomize.py") for file in worker.open_files()))
    return worker


@contextmanager
def opening_held(path):
    """Whoever opens `path` waits until the block ends. Yields a function that says whether someone is waiting."""
    if not hasattr(fcntl, "F_SETLEASE"):
        pytest.skip("file leases are Linux's")
    with open(path) as file:
        # The holder is told by a signal, and this one is ignored by default.
        fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)
        fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_WRLCK)
        yield lambda: fcntl.fcntl(file, fcntl.F_GETLEASE) != fcntl.F_WRLCK
