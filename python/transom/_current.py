"""The client for the methods that are given none."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from transom._client import FeatureEngineeringClient

latest: "FeatureEngineeringClient | None" = None


def client() -> "FeatureEngineeringClient":
    """The process's most recently made client, or one on the default workspace."""
    from transom._client import FeatureEngineeringClient

    return latest or FeatureEngineeringClient()
