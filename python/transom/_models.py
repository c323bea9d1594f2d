"""Logs MLflow models that know their features, and scores frames with them."""

import inspect
import json
import tempfile
import warnings
from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from transom import _native
from transom._frame import ArrowStream, DataFrame
from transom.errors import InvalidParameterValue, NotFound, OperationFailed, PermissionDenied, TransomError

try:
    import mlflow
except ModuleNotFoundError as error:
    if error.name != "mlflow":
        raise
    raise TransomError('models need MLflow, which is not installed: pip install "transom[mlflow]"') from error

from mlflow.exceptions import MlflowException
from mlflow.models import Model, ModelSignature
from mlflow.models.model import ModelInfo
from mlflow.types.schema import AnyType, ColSpec, Schema
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from transom import _pyfunc

if TYPE_CHECKING:
    from transom._client.features import Features

PREDICTION = "prediction"

# These flavors' default formats refuse ordinary models: skops, for one, takes no lambda or class of the user's.
_FORMATS = {"mlflow.sklearn": "cloudpickle", "mlflow.lightgbm": "cloudpickle", "mlflow.pytorch": "pickle"}
_ANY = AnyType()  # type: ignore[no-untyped-call]


def log_model(
    fe: "Features",
    model: Any,
    artifact_path: str,
    flavor: Any,
    training_set: Any,
    registered_model_name: str | None,
    extra_pip_requirements: Sequence[str] | None,
) -> ModelInfo:
    if not hasattr(flavor, "save_model"):
        raise InvalidParameterValue(f"flavor must be an MLflow flavor module such as mlflow.sklearn, not {flavor!r}")
    recipe_text = training_set._recipe()
    recipe = json.loads(recipe_text)
    if not recipe["model_columns"]:
        raise InvalidParameterValue("the training set has no columns but its labels, so the model would see nothing")
    template = training_set._template().to_arrow().schema
    signature = _signature(recipe, template)
    _refuse_prediction(signature.inputs.input_names(), "the training set")

    # Given requirements, MLflow does not load the model in a subprocess to infer them, which takes many seconds.
    own = [*_flavor_requirements(flavor, model), *_pinned("cloudpickle", "numpy", "pandas", "pyarrow")]
    of_functions = [needed for function in recipe["functions"] for needed in function["dependencies"]]
    transom = f"transom=={_native.__version__}"
    requirements = _last_of_each([*of_functions, *own, transom, *(extra_pip_requirements or ())])

    with tempfile.TemporaryDirectory() as scratch, warnings.catch_warnings():
        warnings.filterwarnings("ignore", message=".*An input example was not provided")
        folder = Path(scratch, "transom")
        folder.mkdir()
        _pyfunc.write_inputs(folder, recipe_text, template)
        try:
            _save(model, flavor, folder / _pyfunc.MODEL, _last_of_each(own))
            # Without a run, the model would have no `runs:/` URI.
            with nullcontext() if mlflow.active_run() else mlflow.start_run():
                logged: ModelInfo = mlflow.pyfunc.log_model(
                    name=artifact_path,
                    loader_module=_pyfunc.__name__,
                    data_path=str(folder),
                    signature=signature,
                    pip_requirements=requirements,
                    registered_model_name=registered_model_name,
                )
        except MlflowException as error:
            raise _translated(error, f"model `{artifact_path}` cannot be logged") from error
    return logged


def score_batch(fe: "Features", model_uri: str, df: ArrowStream) -> DataFrame:
    frame = DataFrame(df)
    _refuse_prediction(frame.columns, "df")
    # Kept until the end, because a model may read its files while it predicts.
    with tempfile.TemporaryDirectory() as scratch:
        model = _pyfunc.FeatureModel(_download(model_uri, scratch))
        table = fe._with_features(model.recipe_text, frame).to_arrow()
        inputs = model.inputs(table)
        try:
            predictions = model.prediction_column(inputs)
        except Exception as error:
            raise OperationFailed(f"model `{model_uri}` failed to predict: {type(error).__name__}: {error}") from error
    return DataFrame(table.append_column(PREDICTION, predictions))


def _refuse_prediction(columns: Iterable[str], owner: str) -> None:
    for name in columns:
        if name.lower() == PREDICTION:
            raise InvalidParameterValue(f"{owner} has a column `{name}`, the name of score_batch's result: rename it")


def _save(model: Any, flavor: Any, path: Path, requirements: list[str]) -> None:
    options: dict[str, Any] = {"path": str(path), "pip_requirements": requirements}
    if flavor.__name__ in _FORMATS and "serialization_format" in inspect.signature(flavor.save_model).parameters:
        options["serialization_format"] = _FORMATS[flavor.__name__]
    if flavor.__name__ == "mlflow.pyfunc":
        flavor.save_model(python_model=model, **options)
    else:
        flavor.save_model(model, **options)
    if mlflow.pyfunc.FLAVOR_NAME not in Model.load(str(path)).flavors:
        raise InvalidParameterValue(
            f"{flavor.__name__} cannot predict with a {type(model).__name__}: it needs a `predict` method"
        )


def _flavor_requirements(flavor: Any, model: Any) -> list[str]:
    defaults = getattr(flavor, "get_default_pip_requirements", None)
    if defaults is None:
        return []
    return list(defaults(model) if "model" in inspect.signature(defaults).parameters else defaults())


def _pinned(*packages: str) -> list[str]:
    return [f"{package}=={metadata.version(package)}" for package in packages]


def _last_of_each(requirements: Iterable[str]) -> list[str]:
    """One requirement per package. Given two, MLflow would run pip to see whether they agree."""

    def package(text: str) -> str:
        try:
            requirement = Requirement(text)
        except InvalidRequirement:
            # A wheel's path, or an option of pip's.
            return text
        return f"{canonicalize_name(requirement.name)};{requirement.marker}"

    return list({package(text): text for text in requirements}.values())


def _signature(recipe: dict[str, Any], template: pa.Schema) -> ModelSignature:
    times = {name.lower() for name in recipe["times"]}
    optional = [*recipe["feature_names"], *recipe["times"]]
    looked_up = {name.lower() for name in optional}
    others = [name for name in recipe["model_columns"] if name.lower() not in looked_up]
    fields = {field.name.lower(): field for field in template}

    specs: dict[str, ColSpec] = {}
    for required, names in ((True, [*recipe["keys"], *recipe["request_columns"], *others]), (False, optional)):
        for name in names:
            field = fields.get(name.lower(), pa.field(name, pa.null()))
            # MLflow's `datetime` refuses a time with a zone, which is what a training set gives.
            kind = _ANY if name.lower() in times else _mlflow_type(field.type)
            specs.setdefault(name.lower(), ColSpec(kind, field.name, required=required))
    return ModelSignature(inputs=Schema(list(specs.values())))


def _mlflow_type(kind: pa.DataType) -> Any:
    """Numbers get the widest type: MLflow never narrows, so it would refuse a plain 1 for a 32-bit column."""
    kind = _pyfunc.plain_type(kind)
    for fits, name in (
        (pa.types.is_boolean(kind), "boolean"),
        (pa.types.is_integer(kind), "long"),
        (pa.types.is_floating(kind), "double"),
        (_pyfunc.is_text(kind), "string"),
        (pa.types.is_binary(kind) or pa.types.is_large_binary(kind), "binary"),
        (pa.types.is_timestamp(kind) or pa.types.is_date(kind), "datetime"),
    ):
        if fits:
            return name
    return _ANY


def _download(model_uri: str, scratch: str) -> Path:
    """The folder that `log_model` wrote."""
    try:
        root = Path(mlflow.artifacts.download_artifacts(artifact_uri=model_uri, dst_path=scratch))
    except (MlflowException, OSError, ValueError) as error:
        context = f"model `{model_uri}` cannot be loaded (check its URI and MLflow's tracking URI)"
        raise _translated(error, context) from error
    if not (root / "MLmodel").is_file():
        raise NotFound(f"there is no MLflow model at `{model_uri}`")
    config = Model.load(str(root)).flavors.get(mlflow.pyfunc.FLAVOR_NAME, {})
    if config.get("loader_module") != _pyfunc.__name__:
        raise InvalidParameterValue(
            f"model `{model_uri}` was not logged by Transom, so its features are unknown: log it with fe.log_model()"
        )
    return root / str(config["data"])


def _translated(error: Exception, context: str) -> TransomError:
    code, message = getattr(error, "error_code", None), f"{context}: {error}"
    # MLflow reports a missing alias as a bad parameter, and a missing folder in several ways.
    if code == "RESOURCE_DOES_NOT_EXIST" or any(words in str(error).lower() for words in ("not found", "no such")):
        return NotFound(message)
    if code == "PERMISSION_DENIED" or isinstance(error, PermissionError):
        return PermissionDenied(message)
    if code == "INVALID_PARAMETER_VALUE" or isinstance(error, ValueError):
        return InvalidParameterValue(message)
    return OperationFailed(message)
