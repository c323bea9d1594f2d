"""Packages that only some calls need."""

import importlib


def require(module: str, *, extra: str) -> None:
    try:
        importlib.import_module(module)
    except ImportError as error:
        raise ImportError(f'this needs {module}: pip install "transom[{extra}]"', name=module) from error
