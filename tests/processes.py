"""Child processes, and control over the backfill workers of a test's own workspace."""

import fcntl
import multiprocessing
import time
import traceback
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

SPAWN = multiprocessing.get_context("spawn")


def wait_until(condition, seconds=20):
    """Poll `condition` until it is true, and return its value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still waiting after {seconds} s"
        time.sleep(0.02)
    return value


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


@contextmanager
def backfills_held(folder):
    """Workers take turns on a lock, so holding it keeps every backfill of the workspace PENDING."""
    path = folder / "operations" / "turn.lock"
    path.parent.mkdir(exist_ok=True)
    with path.open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def queued_worker(folder):
    """The workspace's one worker, once it has started up and waits for its turn."""
    (worker,) = wait_until(lambda: workers(folder))
    wait_until(lambda: any(file.path.endswith("turn.lock") for file in worker.open_files()))
    return worker
