"""Aggregation operators."""

from dataclasses import dataclass

from transom.entities._definition import Definition


@dataclass(frozen=True, repr=False)
class Operator(Definition):
    """An aggregate of the column `input` over a window's rows."""

    _role = "operator"

    input: str


class Sum(Operator):
    """The sum of the non-null inputs, and 0 if there are none. An integer sum that overflows is an error."""


class Count(Operator):
    """The number of non-null inputs."""


class Avg(Operator):
    """The mean of the non-null inputs."""


class Min(Operator):
    """The least non-null input."""


class Max(Operator):
    """The greatest non-null input. NaN is the greatest float."""


class VarPop(Operator):
    """The population variance of the non-null inputs."""


class VarSamp(Operator):
    """The sample variance of the non-null inputs, and null if there is only one."""


class StddevPop(Operator):
    """The population standard deviation of the non-null inputs."""


class StddevSamp(Operator):
    """The sample standard deviation of the non-null inputs, and null if there is only one."""


@dataclass(frozen=True, repr=False)
class ApproxCountDistinct(Operator):
    """The number of distinct non-null inputs. It is exact, whatever `relativeSD` allows."""

    relativeSD: float = 0.05


@dataclass(frozen=True, repr=False)
class ApproxPercentile(Operator):
    """The input of rank `ceil(percentile * n)` among the `n` non-null ones. It is exact, whatever `accuracy` allows."""

    percentile: float
    accuracy: int = 10000


class First(Operator):
    """The input of the earliest row, even if it is null."""


class Last(Operator):
    """The input of the latest row, even if it is null."""


@dataclass(frozen=True, repr=False)
class FirstN(Operator):
    """The inputs of the `n` earliest rows, nulls included, oldest first."""

    n: int


@dataclass(frozen=True, repr=False)
class LastN(Operator):
    """The inputs of the `n` latest rows, nulls included, oldest first."""

    n: int


@dataclass(frozen=True, repr=False)
class FirstDistinct(Operator):
    """The first `n` distinct inputs, nulls included, oldest first."""

    n: int


@dataclass(frozen=True, repr=False)
class LastDistinct(Operator):
    """The last `n` distinct inputs, nulls included, oldest first."""

    n: int
