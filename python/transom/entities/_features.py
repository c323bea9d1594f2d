"""Features and their functions."""

import dataclasses
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass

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
class Feature(Definition):
    """A value for each entity at each time.

    `entity` lists the key columns. Without a `name`, one is generated, such as `amount_sum_sliding_7d_1d`.
    `full_name` is set on the copy that registering returns.
    """

    _role = "feature"

    source: DataSource
    function: AggregationFunction
    entity: Sequence[str] | None = None
    timeseries_column: str | None = None
    name: str | None = None
    description: str | None = None
    _: KW_ONLY
    full_name: str | None = None

    @property
    def is_registered(self) -> bool:
        return self.full_name is not None

    def clone(self, new_name: str | None = None) -> "Feature":
        """An unregistered copy, under `new_name` if one is given."""
        return dataclasses.replace(self, name=self.name if new_name is None else new_name, full_name=None)
