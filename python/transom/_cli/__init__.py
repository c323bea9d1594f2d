"""The `transom` command."""

import argparse
import os
import sys
from collections.abc import Sequence
from urllib.parse import unquote, urlsplit

from transom import FeatureEngineeringClient, _current
from transom._cli.parser import parser
from transom.errors import NotFound, TransomError

# As `timeout` and the shell have them. A usage error is argparse's 2.
_FAILED, _TIMED_OUT, _INTERRUPTED, _PIPE_CLOSED = 1, 124, 130, 141


def _check_exists(folder: str) -> None:
    if folder.lower().startswith("file://"):
        folder = unquote(urlsplit(folder).path)
    # In object storage the registry is a shared one, which refuses any folder but its own.
    if "://" in folder or any(os.path.exists(os.path.join(folder, name)) for name in ("registry.db", "registry.json")):
        return
    raise NotFound(
        f"there is no workspace at {folder}; name one with --workspace or $TRANSOM_WORKSPACE, "
        f"or create it in Python with FeatureEngineeringClient({folder!r})"
    )


def _run(args: argparse.Namespace) -> None:
    workspace, actor, registry = (getattr(args, name, None) for name in ("workspace", "actor", "registry"))
    if not args.creates_workspace:
        _check_exists(_current.folder(workspace))
    try:
        args.run(FeatureEngineeringClient(workspace, principal=actor, registry=registry), args)
    finally:
        # At exit, a failure to write could no longer be reported.
        print(end="", flush=True)


def _drop_output() -> None:
    """Python would try again at exit to write what is buffered."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _fail(message: object, code: int) -> int:
    print(f"transom: {message}", file=sys.stderr)
    return code


def main(arguments: Sequence[str] | None = None) -> int:
    args = parser().parse_args(arguments)
    try:
        _run(args)
    except (TransomError, UnicodeError) as error:
        return _fail(error, _FAILED)
    except TimeoutError as error:
        return _fail(error, _TIMED_OUT)
    except KeyboardInterrupt as interrupt:
        return _fail(str(interrupt) or "interrupted", _INTERRUPTED)
    except BrokenPipeError:
        _drop_output()
        return _PIPE_CLOSED
    except OSError as error:
        _drop_output()
        return _fail(error, _FAILED)
    return 0
