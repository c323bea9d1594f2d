"""Where a feature's rows come from."""

from dataclasses import KW_ONLY, dataclass
from datetime import timedelta

from transom.entities._definition import Definition


@dataclass(frozen=True, repr=False)
class SourceLateness(Definition):
    """How long a source takes to be complete. Windows are used that much later, in training too."""

    _role = "lateness"

    settling_delay: timedelta


class DataSource(Definition):
    """The source of a feature."""

    _role = "source"


@dataclass(frozen=True, repr=False)
class DeltaTableSource(DataSource):
    """A table of the workspace."""

    catalog_name: str
    schema_name: str
    table_name: str
    _: KW_ONLY
    lateness: SourceLateness | None = None
