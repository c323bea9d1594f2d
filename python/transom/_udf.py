"""Runs the functions that `CREATE FUNCTION ... LANGUAGE PYTHON` registers. The core calls `run` batch by batch."""

import ast
import functools
import json
import keyword
import numbers
import textwrap
from collections.abc import Callable
from typing import Any

import pyarrow as pa

from transom import _native
from transom.errors import InvalidParameterValue, OperationFailed


@functools.lru_cache(maxsize=256)
def _compile(name: str, parameters: tuple[str, ...], body: str) -> Callable[..., Any]:
    for parameter in parameters:
        if not parameter.isidentifier() or keyword.iskeyword(parameter):
            raise InvalidParameterValue(f"function `{name}`: the parameter `{parameter}` is not a Python name")
    try:
        # Spliced as a tree, because indenting the text would change its multi-line strings.
        module: Any = ast.parse(f"def function({', '.join(parameters)}): pass")
        module.body[0].body = ast.parse(textwrap.dedent(body)).body or module.body[0].body
        namespace: dict[str, Any] = {}
        exec(compile(module, f"<function {name}>", "exec"), namespace)
    except (SyntaxError, ValueError) as error:
        raise InvalidParameterValue(f"function `{name}`: its body is not valid Python: {error}") from None
    function: Callable[..., Any] = namespace["function"]
    return function


def _column(values: list[Any], kind: pa.DataType) -> pa.Array:
    # PyArrow would drop a float's fraction, and read a number as a time.
    if pa.types.is_integer(kind) and any(isinstance(value, numbers.Real) and value % 1 for value in values):
        raise ValueError("it is not a whole number")
    if pa.types.is_temporal(kind) and any(isinstance(value, numbers.Real) for value in values):
        raise ValueError("it is a number")
    return pa.array(values, kind)


def run(definition: str, arguments: _native.Frame, template: _native.Frame, first_row: int) -> object:
    """A stream of the function's result for each row of `arguments`, in the type of `template`'s one column."""
    spec = json.loads(definition)
    table = pa.table(arguments)
    function = _compile(spec["name"], tuple(table.column_names), spec["body"])
    rows = list(zip(*(column.to_pylist() for column in table.columns), strict=True)) or [()] * len(arguments)

    def failure(row: int, what: str) -> OperationFailed:
        given = ", ".join(f"{name}={value!r:.80}" for name, value in zip(table.column_names, rows[row], strict=True))
        return OperationFailed(f"function `{spec['name']}` failed on row {first_row + row} ({given}): {what}")

    results: list[Any] = []
    try:
        for row in rows:
            results.append(function(*row))
    except ImportError as error:
        needs = ", ".join(spec["dependencies"]) or "none"
        advice = f"Transom installs nothing: install it in this environment (recorded dependencies: {needs})"
        raise failure(len(results), f"{error}. {advice}") from error
    except (Exception, SystemExit) as error:
        raise failure(len(results), f"{type(error).__name__}: {error}") from error

    kind = pa.table(template).schema.types[0]
    misfits = (pa.ArrowException, OverflowError, TypeError, ValueError)
    try:
        return pa.table({"result": _column(results, kind)}).__arrow_c_stream__()
    except misfits:
        for number, result in enumerate(results):
            try:
                _column([result], kind)
            except misfits as error:
                raise failure(number, f"it returned {result!r:.80}, not a {spec['returns']}: {error}") from None
        raise
