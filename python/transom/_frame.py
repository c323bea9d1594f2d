"""Frames in and out."""

import sys
from typing import TYPE_CHECKING, Any, Protocol

from transom import _native
from transom._drawing.markup import element, table
from transom._extras import require
from transom.errors import InvalidParameterValue

if TYPE_CHECKING:
    import pandas
    import polars
    import pyarrow

_PREVIEW_ROWS = 20
_CONVERT = "convert it first, with to_pandas(), to_polars() or to_arrow()"


class ArrowStream(Protocol):
    """A pandas, Polars, PyArrow, DuckDB or Spark frame, or anything else that exports an Arrow stream."""

    def __arrow_c_stream__(self, requested_schema: object | None = None) -> object: ...


def in_notebook() -> bool:
    ipython: Any = sys.modules.get("IPython")
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel")


def stream_of(df: ArrowStream, role: str = "df") -> object:
    if not hasattr(df, "__arrow_c_stream__"):
        raise InvalidParameterValue(
            f"{role} must be a pandas, Polars, PyArrow, DuckDB or Spark frame, not {type(df).__name__}"
        )
    try:
        return df.__arrow_c_stream__()
    except (TypeError, ValueError, NotImplementedError, OverflowError) as error:
        raise InvalidParameterValue(f"{role} cannot be converted to Arrow: {error}") from error


class Schema:
    """A frame's columns and their Spark types."""

    def __init__(self, frame: _native.Frame) -> None:
        self._frame = frame

    def json(self) -> str:
        """The schema as Spark's `StructType` JSON."""
        return self._frame.schema_json()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Schema) and self.json() == other.json()

    def __repr__(self) -> str:
        return ", ".join(f"{name}: {kind}" for name, kind in self._frame.column_types())


class DataFrame:
    """Rows held in Arrow memory. To work on them, convert to the library of your choice."""

    def __init__(self, df: ArrowStream) -> None:
        self._frame = df if isinstance(df, _native.Frame) else _native.Frame(stream_of(df))

    def __arrow_c_stream__(self, requested_schema: object | None = None) -> object:
        return self._frame.__arrow_c_stream__(requested_schema)

    def __reduce__(self) -> tuple[type["DataFrame"], tuple["pyarrow.Table"]]:
        return DataFrame, (self.to_arrow(),)

    def to_arrow(self) -> "pyarrow.Table":
        """The rows as a PyArrow table, without a copy."""
        import pyarrow

        return pyarrow.RecordBatchReader.from_stream(self).read_all()

    def to_pandas(self) -> "pandas.DataFrame":
        """The rows as a pandas frame."""
        require("pandas", extra="pandas")
        return self.to_arrow().to_pandas()

    toPandas = to_pandas

    def to_polars(self) -> "polars.DataFrame":
        """The rows as a Polars frame."""
        require("polars", extra="polars")
        import polars

        return polars.DataFrame(self)

    @property
    def columns(self) -> list[str]:
        """The columns' names."""
        return [name for name, _ in self._frame.column_types()]

    @property
    def schema(self) -> Schema:
        """The columns and their Spark types. Its `json()` is Spark's `StructType` JSON."""
        return Schema(self._frame)

    def count(self) -> int:
        """The number of rows."""
        return len(self)

    def __len__(self) -> int:
        return len(self._frame)

    def show(self, n: int = _PREVIEW_ROWS, truncate: bool | int = True) -> None:
        """Prints the first `n` rows, with cells cut to `truncate` characters: 40 if true, and whole if false."""
        most = 40 if truncate is True else truncate or sys.maxsize
        body = [[cell if len(cell) <= most else f"{cell[: most - 1]}…" for cell in row] for row in self._frame.head(n)]
        widths = [max(map(len, column)) for column in zip(self.columns, *body, strict=True)]
        for row in (self.columns, ["-" * width for width in widths], *body):
            print("  ".join(map(str.ljust, row, widths)).rstrip())
        print(self._caption(n))

    def display(self) -> None:
        """Shows the first rows: as a table in a notebook, and as text elsewhere."""
        if in_notebook():
            sys.modules["IPython"].display.display(self)
        else:
            self.show()

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            raise AttributeError(f"Transom's DataFrame has no `{name}`; {_CONVERT}")

        def __getitem__(self, key: object) -> Any:
            raise TypeError(f"Transom's DataFrame cannot be indexed or iterated; {_CONVERT}")

    def _caption(self, shown: int) -> str:
        return f"first {shown:,} of {len(self):,} rows" if shown < len(self) else f"{len(self):,} rows"

    def _repr_html_(self) -> str:
        return table(self.columns, self._frame.head(_PREVIEW_ROWS)) + element("p", self._caption(_PREVIEW_ROWS))

    def __repr__(self) -> str:
        return f"DataFrame[{self.schema!r}] ({len(self):,} rows)"
