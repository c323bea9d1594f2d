"""Repairing stored values."""

from collections.abc import Mapping, Sequence
from datetime import timedelta

from transom._arguments import checked
from transom._client.base import Base
from transom._json import dumps, load, load_list
from transom.entities import (
    BackfillRange,
    BackfillStatus,
    Feature,
)
from transom.spark import _sparing_spark_jobs


def _operation_name(backfill: BackfillStatus | str) -> str:
    return backfill if isinstance(backfill, str) else backfill.operation_name


class Backfills(Base):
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
        """The status as it is now, from any process."""
        return load(self._core.get_backfill(operation_name), BackfillStatus)

    @checked
    def cancel_backfill(self, *, backfill: BackfillStatus | str) -> BackfillStatus:
        """Stops a backfill, leaving each table wholly old or wholly new. It does nothing to a finished one."""
        return load(self._core.cancel_backfill(_operation_name(backfill)), BackfillStatus)

    @checked
    def list_backfills(self, *, feature_name: str | None = None) -> list[BackfillStatus]:
        """The backfills of the feature with that full name, or all of them, newest first."""
        return load_list(self._core.list_backfills(feature_name), BackfillStatus)
