"""The client, workspace and clock for the calls that are given none."""

import os
from collections.abc import Callable
from datetime import datetime
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from transom._client import FeatureEngineeringClient

latest: "FeatureEngineeringClient | None" = None

# Those of tests' temporary workspaces, by real path.
clocks: dict[str, Callable[[], datetime]] = {}


def folder(workspace: str | os.PathLike[str] | None) -> str:
    return os.path.expanduser(workspace or os.environ.get("TRANSOM_WORKSPACE") or "~/.transom")


def client() -> "FeatureEngineeringClient":
    """The process's most recently made client, or one on the default workspace."""
    from transom._client import FeatureEngineeringClient

    return latest or FeatureEngineeringClient()
