"""How a definition or a report looks in a notebook."""

import dataclasses
from datetime import datetime
from typing import Any

from transom._drawing.markup import moment, table


def text_of(value: Any) -> str:
    if isinstance(value, list):
        return ", ".join(map(text_of, value))
    if hasattr(value, "start_time") and hasattr(value, "end_time"):
        return f"{text_of(value.start_time or 'the start')} to {text_of(value.end_time or 'the end')}"
    return moment(value) if isinstance(value, datetime) else str(getattr(value, "value", value))


@dataclasses.dataclass(frozen=True, repr=False)
class Shown:
    def _repr_html_(self) -> str:
        values = ((field.name, getattr(self, field.name)) for field in dataclasses.fields(self))
        return table(
            [type(self).__name__, ""], [(name, text_of(it)) for name, it in values if it not in (None, [], {})]
        )
