"""The client. Each method checks its arguments' types and makes one call to the core."""

import getpass
import json
import os
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import datetime, timedelta
from json.encoder import encode_basestring_ascii as _quoted
from typing import Any

from transom import _current, _native
from transom._arguments import checked, checked_value
from transom._frame import DataFrame, stream_of
from transom._json import decode, dumps, load, load_list, micros
from transom._training_set import TrainingSet
from transom.entities import (
    AggregationFunction,
    BackfillRange,
    BackfillStatus,
    ColumnSelection,
    CustomUDF,
    DataSource,
    DirectSchemas,
    Feature,
    FeatureSpec,
    IngestionConfig,
    KafkaConnectionConfig,
    KafkaStreamConfig,
    MaterializedFeature,
    OfflineStoreConfig,
    OnlineStore,
    OnlineStoreConfig,
    PushResult,
    RefreshResult,
    Stream,
    Trigger,
)
from transom.errors import InvalidParameterValue
from transom.spark import SparkExecutor, _sparing_spark_jobs

Path = str | os.PathLike[str]


def _os_user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        # A container may run under a user id that has no name.
        return str(os.getuid())


def _warn(message: str) -> None:
    # Imported here to keep it out of every worker's start-up.
    import logging

    logging.getLogger("transom").warning(message)


def _operation_name(backfill: BackfillStatus | str) -> str:
    return backfill if isinstance(backfill, str) else backfill.operation_name


class FeatureEngineeringClient:
    """The entry to a workspace: a folder that holds the registry and the managed tables.

    Args:
        workspace: The folder, or a URL in object storage, created on first use. By default `$TRANSOM_WORKSPACE`, else
            `~/.transom`.
        principal: Who is acting. By default the operating system's user.
        clock: Returns "now" for every feature decision. It needs `workspace`, so that a test cannot advance real
            tables.
        memory_limit: In bytes. By default half of what the machine or its cgroup allows. Larger jobs spill to disk.
        registry: `postgresql://user@host/database`, to share the workspace between machines. By default
            `$TRANSOM_REGISTRY`. If that is unset, or this is empty, the registry is in the folder.
        storage_options: Keys and settings for `s3://`, `gs://`, `az://` and `abfss://` locations, such as
            `aws_region`. They take precedence over the usual `AWS_*`, `AZURE_*` and `GOOGLE_*` variables.
        executor: Runs materialization, backfills and training sets on a Spark cluster.
    """

    @checked
    def __init__(
        self,
        workspace: Path | None = None,
        *,
        principal: str | None = None,
        clock: Callable[[], datetime] | None = None,
        memory_limit: int | None = None,
        registry: str | None = None,
        storage_options: Mapping[str, str | bool | int] | None = None,
        executor: SparkExecutor | None = None,
    ) -> None:
        if clock is not None and not workspace:
            raise InvalidParameterValue("with a clock, name the workspace, so that a test cannot advance real tables")
        self._core = _native.Workspace(
            os.path.expanduser(workspace or os.environ.get("TRANSOM_WORKSPACE") or "~/.transom"),
            principal=_os_user() if principal is None else principal,
            is_principal_implied=principal is None,
            clock=None if clock is None else lambda: micros(checked_value("what clock returns", clock(), datetime)),
            memory_limit=memory_limit,
            worker_command=[sys.executable, "-m", "transom._worker"],
            package_folder=os.path.dirname(os.path.dirname(__file__)),
            registry=(os.environ.get("TRANSOM_REGISTRY") if registry is None else registry) or None,
            storage={name: str(value) for name, value in (storage_options or {}).items()},
            executor=executor,
        )
        self._executor = executor
        _current.latest = self

    def __repr__(self) -> str:
        return f"FeatureEngineeringClient({self._core.folder()!r})"

    @checked
    def write_table(
        self, name: str, df: Any, *, mode: str = "error", partition_by: Sequence[str] | None = None
    ) -> None:
        """Writes a frame, or the Parquet file at a path, to the Delta table `catalog.schema.table`.

        `mode` says what to do if the table exists: `"error"`, `"append"` or `"overwrite"`.
        """
        if isinstance(df, str | os.PathLike):
            self._core.write_parquet(name, os.path.expanduser(df), mode, partition_by)
        else:
            self._core.write_table(name, stream_of(df), mode, partition_by)

    @checked
    def register_table(self, name: str, location: Path) -> None:
        """Gives a name to an existing Delta table or folder of Parquet files, which stays where it is."""
        self._core.register_table(name, os.path.expanduser(location))

    @checked
    def read_table(self, name: str, *, version: int | None = None) -> DataFrame:
        """All rows of a table, at `version` or the latest."""
        return DataFrame(self._core.read_table(name, version))

    @checked
    def table_location(self, name: str) -> str:
        """The table's folder, which any Delta reader or writer can open."""
        return self._core.table_location(name)

    @checked
    def sql(self, statement: str) -> DataFrame:
        """Runs one Spark SQL statement: a query, or one that makes, changes or lists tables, views or functions."""
        return DataFrame(self._core.sql(statement))

    @checked
    def create_lake_view(self, name: str, function: str, *, sources: Sequence[str]) -> RefreshResult:
        """Makes and fills a view of what the importable `"module:function"` returns, which is always refreshed in full.

        The function gets one `DataFrame` for each of the tables `sources`, in order, and returns any frame.
        """
        return load(self._core.create_lake_view(name, function, sources), RefreshResult)

    @checked
    def refresh_lake_views(self, *, views: Sequence[str] | None = None, optimal: bool = True) -> list[RefreshResult]:
        """Refreshes the named views, or all, each after those that it reads. Without `optimal`, all in full.

        If one fails, those that draw on it are skipped, the rest are refreshed, and `OperationFailed` is raised.
        """
        return load_list(self._core.refresh_lake_views(views, optimal), RefreshResult)

    @checked
    def schedule_lake_views(self, *, trigger: Trigger | None, optimal: bool = True) -> None:
        """Has the scheduler refresh all views on a `CronSchedule`, ahead of the features. `None` ends the schedule."""
        self._core.schedule_lake_views(dumps(trigger and {"trigger": trigger, "optimal": optimal}))
        if trigger:
            self._warn_of_no_scheduler()

    def _warn_of_no_scheduler(self) -> None:
        if not self._core.has_scheduler():
            _warn("No scheduler is running. For later runs, start `transom serve` or call run_pending().")

    def create_feature(
        self,
        source: DataSource,
        function: AggregationFunction | ColumnSelection | CustomUDF,
        catalog_name: str,
        schema_name: str,
        entity: Sequence[str] | None = None,
        timeseries_column: str | None = None,
        name: str | None = None,
        description: str | None = None,
    ) -> Feature:
        """Makes a `Feature` and registers it."""
        feature = Feature(source, function, entity, timeseries_column, name, description)
        return self.register_feature(feature, catalog_name, schema_name)

    @checked
    def register_feature(self, feature: Feature, catalog_name: str, schema_name: str) -> Feature:
        """Checks a feature against its source and returns the registered copy. Doing it again changes nothing."""
        return load(self._core.register_feature(dumps(feature), catalog_name, schema_name), Feature)

    @checked
    def get_feature(self, full_name: str) -> Feature:
        return load(self._core.get_feature(full_name), Feature)

    @checked
    def list_features(self, catalog_name: str, schema_name: str) -> list[Feature]:
        return load_list(self._core.list_features(catalog_name, schema_name), Feature)

    @checked
    def delete_feature(self, full_name: str, *, cascade: bool = False) -> None:
        """Deletes a feature. One that is materialized needs `cascade`, which deletes its stored values too."""
        self._core.delete_feature(full_name, cascade)

    @checked
    def compute_features(
        self, *, features: Sequence[Feature | str], start_time: datetime | None = None, end_time: datetime | None = None
    ) -> DataFrame:
        """Keys, time and values of table features that share an entity, for times in `[start_time, end_time)`.

        Tumbling and sliding windows give the rows of an offline table; the others, one per source key and time.
        """
        return DataFrame(self._core.compute_features(dumps(features), dumps([start_time, end_time])))

    @checked
    def create_training_set(
        self,
        df: Any,
        features: Sequence[Feature | str] | None,
        label: str | Sequence[str] | None,
        exclude_columns: Sequence[str] | None = None,
        *,
        materialized: str = "fresh",
    ) -> TrainingSet:
        """Binds features, registered or not, to the rows of `df`, which has their key, time and request columns.

        `materialized` says which stored values are read in place of the source: those that are `"fresh"`, all of
        them (`"always"`), or none (`"never"`).
        """
        request = {
            "features": features or [],
            "label": [label] if isinstance(label, str) else label or [],
            "exclude_columns": exclude_columns or [],
            "materialized": materialized,
        }
        if self._executor is not None:
            from transom._spark_training import SparkTrainingSet

            return SparkTrainingSet(self._core, self._executor, df, dumps(request))
        return TrainingSet(self._core, self._core.create_training_set(stream_of(df), dumps(request)))

    @checked
    def log_model(
        self,
        model: Any,
        artifact_path: str,
        flavor: Any,
        training_set: TrainingSet,
        registered_model_name: str | None = None,
        extra_pip_requirements: Sequence[str] | None = None,
    ) -> Any:
        """Logs an MLflow model with its own copy of the training set's definitions, and returns its `ModelInfo`."""
        from transom import _models

        return _models.log_model(
            self, model, artifact_path, flavor, training_set, registered_model_name, extra_pip_requirements
        )

    @checked
    def score_batch(self, model_uri: str, df: Any) -> DataFrame:
        """The rows of `df` with a logged model's features and its `prediction`. A feature in `df` is used as it is."""
        from transom import _models

        return _models.score_batch(self, model_uri, df)

    def _with_features(self, recipe: str, df: Any) -> DataFrame:
        return DataFrame(self._core.with_features(recipe, stream_of(df)))

    def _with_online_features(self, recipe: str, df: Any) -> DataFrame:
        return DataFrame(self._core.with_online_features(recipe, stream_of(df)))

    @checked
    def materialize_features(
        self,
        *,
        features: Sequence[Feature | str],
        offline_config: OfflineStoreConfig | None = None,
        online_config: OnlineStoreConfig | None = None,
        trigger: Trigger | None = None,
        tags: Mapping[str, str] | None = None,
        budget_policy_id: str | None = None,
        auto_backfill: bool = False,
    ) -> list[MaterializedFeature]:
        """Computes registered features up to now, offline, online or both. Doing it again returns what is there.

        Features share a table when their source, entity, time column, period, offset and lag agree. With
        `auto_backfill`, each later run also repairs what has become stale.
        """
        request = {
            "features": features,
            "offline_config": offline_config,
            "online_config": online_config,
            "trigger": trigger,
            "tags": tags,
            "budget_policy_id": budget_policy_id,
            "auto_backfill": auto_backfill,
        }
        answer = self._core.materialize_features(dumps(request))
        self._warn_of_no_scheduler()
        return load_list(answer, MaterializedFeature)

    @checked
    def list_materialized_features(
        self, *, feature_name: str | None = None, max_results: int = 100
    ) -> list[MaterializedFeature]:
        """The materializations of the feature with that full name, or of all features, oldest first."""
        return load_list(self._core.list_materialized_features(feature_name, max_results), MaterializedFeature)

    @checked
    def delete_materialized_feature(self, *, materialized_feature: MaterializedFeature) -> None:
        """Removes the feature's stored values. A shared table goes with its last feature."""
        self._core.delete_materialized_feature(materialized_feature.materialized_feature_id)

    @checked
    def refresh_features(
        self, *, features: Sequence[Feature | str] | None = None, full: bool = False
    ) -> list[RefreshResult]:
        """Adds the windows that have ended since the last run, to the tables of `features` or to all.

        It changes no stored value, but for `auto_backfill`. With `full`, it recomputes all that are not frozen.
        """
        return load_list(self._core.refresh_features(dumps(features), full), RefreshResult)

    def run_pending(self) -> list[RefreshResult]:
        """Runs the views and tables that their triggers say are due, and returns the runs that succeeded.

        A run that fails is logged, kept as its features' `last_error`, and retried with back-off.
        """
        pending = json.loads(self._core.run_pending())
        for failure in pending["failures"]:
            _warn(f"A run failed and will be retried: {failure}")
        return [decode(result, RefreshResult) for result in pending["results"]]

    @checked
    def plan_backfill(self, *, features: Sequence[Feature | str]) -> list[BackfillRange]:
        """The ranges of source time whose rows have changed under stored values, ready for `backfill_features`."""
        return load_list(self._core.plan_backfill(dumps(features)), BackfillRange)

    @checked
    def backfill_features(
        self,
        *,
        features: Sequence[Feature | str],
        backfill_ranges: Sequence[BackfillRange],
        request_id: str | None = None,
        tags: Mapping[str, str] | None = None,
        budget_policy_id: str | None = None,
        wait: bool = False,
    ) -> BackfillStatus:
        """Recomputes the stored values of `features` whose windows overlap the ranges of source time.

        The work runs in a process of its own, which outlives this one, or with an executor in a thread of this one.
        Without `wait` the call returns at once. Calling again with the same `request_id`, a UUID, returns the
        original operation.
        """
        request = {"features": features, "backfill_ranges": backfill_ranges, "request_id": request_id}
        answer = self._core.backfill_features(dumps({**request, "tags": tags, "budget_policy_id": budget_policy_id}))
        status = load(answer, BackfillStatus)
        return self.wait_for_backfill(backfill=status) if wait else status

    @checked
    def wait_for_backfill(self, *, backfill: BackfillStatus | str, timeout: timedelta | None = None) -> BackfillStatus:
        """Returns on success; raises `OperationFailed` on failure or cancellation, and `TimeoutError` after `timeout`.

        Neither a timeout nor Ctrl-C cancels the backfill.
        """
        with _sparing_spark_jobs():
            return load(self._core.wait_for_backfill(_operation_name(backfill), dumps(timeout)), BackfillStatus)

    @checked
    def get_backfill(self, *, operation_name: str) -> BackfillStatus:
        return load(self._core.get_backfill(operation_name), BackfillStatus)

    @checked
    def cancel_backfill(self, *, backfill: BackfillStatus | str) -> BackfillStatus:
        """Stops a backfill, leaving each table wholly old or wholly new. It does nothing to a finished one."""
        return load(self._core.cancel_backfill(_operation_name(backfill)), BackfillStatus)

    @checked
    def list_backfills(self, *, feature_name: str | None = None) -> list[BackfillStatus]:
        """The backfills of the feature with that full name, or all of them, newest first."""
        return load_list(self._core.list_backfills(feature_name), BackfillStatus)

    @checked
    def create_online_store(self, *, name: str, capacity: str | None = None, url: str | None = None) -> OnlineStore:
        """Makes a store inside the workspace, or at a `postgresql://` URL. The password comes from `$PGPASSWORD`."""
        return load(self._core.create_online_store(dumps(OnlineStore(name, capacity, url))), OnlineStore)

    @checked
    def get_online_store(self, *, name: str) -> OnlineStore | None:
        return load(self._core.get_online_store(name), OnlineStore)

    def list_online_stores(self) -> list[OnlineStore]:
        return load_list(self._core.list_online_stores(), OnlineStore)

    @checked
    def delete_online_store(self, *, name: str) -> None:
        """Deletes a store that holds no features."""
        self._core.delete_online_store(name)

    def get_online_features(
        self, *, features: Sequence[Feature | str], entities: Sequence[Mapping[str, Any]]
    ) -> list[dict[str, Any]]:
        """The latest value of each feature, by name, for each dict of keys and request columns in `entities`."""
        # The general checks would take longer than the lookup, so they run only to explain a failure.
        try:
            parts = [feature._json if isinstance(feature, Feature) else _quoted(feature) for feature in features]
        except TypeError:
            parts = []
        if not parts or isinstance(features, str):
            checked_value("features", features, Sequence[Feature | str])
        return self._core.get_online_features(f"[{','.join(parts)}]", entities)

    @checked
    def create_feature_spec(
        self,
        *,
        name: str,
        features: Sequence[Feature | str],
        exclude_columns: Sequence[str] | None = None,
        extra_pip_requirements: Sequence[str] | None = None,
    ) -> FeatureSpec:
        """Has `transom serve` answer for registered features at `/serving-endpoints/{name}/invocations`."""
        lists = {"exclude_columns": exclude_columns or [], "extra_pip_requirements": extra_pip_requirements or []}
        return load(self._core.create_feature_spec(dumps({"name": name, "features": features, **lists})), FeatureSpec)

    def list_feature_specs(self) -> list[FeatureSpec]:
        return load_list(self._core.list_feature_specs(), FeatureSpec)

    @checked
    def delete_feature_spec(self, *, name: str) -> None:
        self._core.delete_feature_spec(name)

    @checked
    def create_stream(
        self,
        *,
        name: str,
        source_config: KafkaStreamConfig | None = None,
        connection_config: KafkaConnectionConfig | None = None,
        schema_config: DirectSchemas,
        ingestion_config: IngestionConfig,
    ) -> Stream:
        """Makes a stream and its ingestion table, which `transom serve` fills from Kafka, and `push` from Python.

        Doing it again returns what is there.
        """
        stream = Stream(name, source_config, connection_config, schema_config, ingestion_config)
        return load(self._core.create_stream(dumps(stream)), Stream)

    @checked
    def get_stream(self, *, name: str) -> Stream:
        return load(self._core.get_stream(name), Stream)

    @checked
    def list_streams(self, *, catalog_name: str, schema_name: str) -> list[Stream]:
        return load_list(self._core.list_streams(catalog_name, schema_name), Stream)

    @checked
    def delete_stream(self, *, name: str) -> None:
        """Deletes a stream that no feature reads. Its ingestion table stays."""
        self._core.delete_stream(name)

    def push(self, *, stream: Stream | str, records: Iterable[Mapping[str, Any]]) -> PushResult:
        """Adds `{"key": ..., "value": ...}` records to a stream, with no broker. Each part is a dict, or JSON.

        A record that does not fit the schema goes to the rejects table, and the others are still added.
        """
        name = stream.name if isinstance(stream, Stream) else checked_value("stream", stream, Stream | str)
        result = load(self._core.push(name, records), PushResult)
        if result.rejected:
            table = self.get_stream(name=name).ingestion_config.ingestion_destination.delta_table_name
            _warn(f"{result.rejected} of the records did not fit stream `{name}`; `{table}_rejects` has the reasons.")
        return result
