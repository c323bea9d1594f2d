"""Transom's pytest plugin.

Every pytest run in an environment loads it, so it lies outside `transom` and imports that only when it is used.
"""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from transom import FeatureEngineeringClient
    from transom.testing import Clock


def pytest_addoption(parser: "pytest.Parser") -> None:
    parser.getgroup("transom").addoption(
        "--transom-as-databricks",
        action="store_true",
        help="make imports of databricks.feature_engineering resolve to Transom",
    )


def pytest_load_initial_conftests(early_config: "pytest.Config") -> None:
    # As early as this, since a conftest.py may import the code under test.
    if early_config.known_args_namespace.transom_as_databricks:
        import transom

        transom.alias_databricks()


@pytest.fixture
def _transom(tmp_path_factory: "pytest.TempPathFactory") -> "Iterator[tuple[FeatureEngineeringClient, Clock]]":
    from transom.testing import Clock, _default_workspace

    clock = Clock()
    with _default_workspace(tmp_path_factory.mktemp("transom"), clock) as client:
        yield client, clock


@pytest.fixture
def fe(_transom: "tuple[FeatureEngineeringClient, Clock]") -> "FeatureEngineeringClient":
    """A Transom client on a temporary workspace, which is the default workspace during the test."""
    return _transom[0]


@pytest.fixture
def transom_clock(_transom: "tuple[FeatureEngineeringClient, Clock]") -> "Clock":
    """The time for every client on the test's temporary workspace: `set(datetime)`, `advance(timedelta)`, `now`."""
    return _transom[1]
