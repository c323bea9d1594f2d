"""Features and their functions."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass

from transom._json import dumps
from transom.entities._definition import Definition
from transom.entities._operators import Operator
from transom.entities._sources import DataSource
from transom.entities._windows import TimeWindow


@dataclass(frozen=True, repr=False)
class AggregationFunction(Definition):
    """An operator over a window."""

    _role = "function"

    operator: Operator
    time_window: TimeWindow


@dataclass(frozen=True, repr=False)
class ColumnSelection(Definition):
    """A column's latest non-null value, however old; or a request column as it is."""

    _role = "function"

    column: str


@dataclass(frozen=True, repr=False)
class CustomUDF(Definition):
    """A function made with `CREATE FUNCTION`. Each parameter is bound to a request column or to a feature."""

    _role = "function"

    function_name: str
    input_bindings: Mapping[str, str]


@dataclass(frozen=True, repr=False)
class Feature(Definition):
    """A value for each entity at each time.

    `entity` lists the key columns. Without a `name`, one is generated, such as `amount_sum_sliding_7d_1d`.
    `full_name` is set on the copy that registering returns.
    """

    _role = "feature"

    source: DataSource
    function: AggregationFunction | ColumnSelection | CustomUDF
    entity: Sequence[str] | None = None
    timeseries_column: str | None = None
    name: str | None = None
    description: str | None = None
    _: KW_ONLY
    full_name: str | None = None

    @property
    def is_registered(self) -> bool:
        return self.full_name is not None

    @functools.cached_property
    def _json(self) -> str:
        return dumps(self)

    def clone(self, new_name: str | None = None) -> "Feature":
        """An unregistered copy, under `new_name` if one is given."""
        return dataclasses.replace(self, name=self.name if new_name is None else new_name, full_name=None)


@dataclass(frozen=True, repr=False)
class FeatureViewSource(DataSource):
    """Other features, as the inputs of a `CustomUDF`. It binds them by `full_name`, or by `name` if unregistered."""

    features: Sequence[Feature]
