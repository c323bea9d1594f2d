"""The `transom` command."""

import argparse
import contextlib
import json
import signal
import sys
from collections.abc import Sequence
from datetime import datetime

from transom import FeatureEngineeringClient
from transom._json import decode
from transom.errors import TransomError


def _port(text: str) -> int:
    if not text.isdecimal() or int(text) > 65535:
        raise argparse.ArgumentTypeError("a port is a number from 0 to 65535")
    return int(text)


def _parser() -> argparse.ArgumentParser:
    # Accepted before or after the command.
    shared = argparse.ArgumentParser(add_help=False)
    shared.add_argument("--workspace", default=argparse.SUPPRESS, help="default: $TRANSOM_WORKSPACE, else ~/.transom")
    shared.add_argument(
        "--registry", default=argparse.SUPPRESS, help="a PostgreSQL URL; default: $TRANSOM_REGISTRY, else the folder's"
    )
    shared.add_argument(
        "--as", dest="actor", metavar="NAME", default=argparse.SUPPRESS, help="who is acting (default: the OS user)"
    )
    parser = argparse.ArgumentParser(prog="transom", parents=[shared])
    commands = parser.add_subparsers(required=True, metavar="command")

    serve = commands.add_parser("serve", parents=[shared], help="run the triggers, and serve feature specs over HTTP")
    serve.add_argument("--host", default="127.0.0.1", help="default: %(default)s")
    serve.add_argument("--port", type=_port, default=8000, help="0 picks a free one (default: %(default)s)")
    serve.set_defaults(run=_serve)

    token = commands.add_parser("token", parents=[shared], help="manage the HTTP endpoint's bearer tokens")
    actions = token.add_subparsers(required=True, metavar="action")
    create = actions.add_parser("create", parents=[shared], help="print a new token")
    create.add_argument("--principal", metavar="NAME", help="whose privileges the token has (default: yours)")
    create.set_defaults(run=_create_token)
    actions.add_parser("list", parents=[shared], help="print ids, principals and dates").set_defaults(run=_list_tokens)
    revoke = actions.add_parser("revoke", parents=[shared], help="stop accepting a token")
    revoke.add_argument("id")
    revoke.set_defaults(run=lambda fe, args: fe._core.revoke_token(args.id))
    return parser


def _serve(fe: FeatureEngineeringClient, args: argparse.Namespace) -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # Stopping is how a server ends, so it is no failure.
    with contextlib.suppress(KeyboardInterrupt):
        fe._core.serve(args.host, args.port)


def _create_token(fe: FeatureEngineeringClient, args: argparse.Namespace) -> None:
    print(fe._core.create_token(args.principal))


def _list_tokens(fe: FeatureEngineeringClient, _: argparse.Namespace) -> None:
    for token in json.loads(fe._core.list_tokens()):
        print(token["id"], token["principal"], decode(token["created"], datetime).isoformat(timespec="seconds"))


def main(arguments: Sequence[str] | None = None) -> int:
    args = _parser().parse_args(arguments)
    try:
        workspace, actor, registry = (getattr(args, name, None) for name in ("workspace", "actor", "registry"))
        args.run(FeatureEngineeringClient(workspace, principal=actor, registry=registry), args)
    except TransomError as error:
        print(f"transom: {error}", file=sys.stderr)
        return 1
    return 0
