"""Transom under the import names of Databricks' client."""

import importlib
import importlib.util
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import NoReturn

from transom.errors import AlreadyExists

_PACKAGE = "databricks.feature_engineering"
_ORIGIN = "an alias of transom"


def _add_package(name: str) -> ModuleType:
    # With no folder to search, no file of Transom's can be imported a second time under another name.
    package = importlib.util.module_from_spec(ModuleSpec(name, None, origin=_ORIGIN, is_package=True))
    sys.modules[name] = package
    parent, _, child = name.rpartition(".")
    if parent:
        setattr(sys.modules[parent], child, package)
    return package


def _missing(name: str) -> NoReturn:
    # The import statement would drop the text of an AttributeError.
    if name in ("FeatureLookup", "FeatureFunction"):
        raise ImportError(f"{name} belongs to feature tables, and Transom has Feature Views only; use create_feature")
    raise AttributeError(f"{_PACKAGE}, here {_ORIGIN}, has no `{name}`")


def alias_databricks() -> None:
    """Makes imports of `databricks.feature_engineering` and its main modules give Transom's classes, in this process.

    Call it before those imports. Other `databricks` packages, such as `databricks.sdk`, are left as they are.
    """
    if imported := sys.modules.get(_PACKAGE):
        if getattr(imported.__spec__, "origin", None) == _ORIGIN:
            return
        # Whoever imported it would go on using the hosted service.
        raise AlreadyExists(f"{_PACKAGE} is already imported; call transom.alias_databricks() before importing it")
    try:
        importlib.import_module("databricks")
    except ModuleNotFoundError:
        _add_package("databricks")
    for part, name in (("", "transom"), (".client", "transom"), (".entities", "transom.entities")):
        module = importlib.import_module(name)
        public = {each: getattr(module, each) for each in module.__all__}
        vars(_add_package(_PACKAGE + part)).update(public, __all__=list(public), __getattr__=_missing)
