"""Definitions as plain values: what their constructors check, and the names they generate."""

import copy
import datetime
import pickle
from datetime import timedelta

import pytest
from support import SPEND, at, day, feature_arguments, raises_naming

from transom.entities import (
    AggregationFunction,
    Avg,
    BackfillRange,
    Count,
    CronSchedule,
    CronScheduleMode,
    DeltaTableSource,
    Feature,
    Max,
    Min,
    OfflineStoreConfig,
    SlidingWindow,
    SourceLateness,
    StddevPop,
    StddevSamp,
    Sum,
    TumblingWindow,
    VarPop,
    VarSamp,
)
from transom.errors import InvalidParameterValue

HOUR, DAY, WEEK = timedelta(hours=1), timedelta(days=1), timedelta(days=7)
ZERO, TICK = timedelta(0), timedelta(microseconds=1)


def feature(**changes):
    return Feature(**feature_arguments(SPEND, **changes))


def definitions():
    """New objects on each call, no two of them equal."""
    return [
        *(operator("x") for operator in (Sum, Count, Avg, Min, Max, VarPop, VarSamp, StddevPop, StddevSamp)),
        Sum(input='it\'s "quoted"'),
        TumblingWindow(DAY),
        TumblingWindow(DAY, delay=HOUR),
        TumblingWindow(DAY, offset=HOUR),
        TumblingWindow(DAY, start_time=at(day(0) + 1)),
        SlidingWindow(WEEK, DAY),
        SlidingWindow(WEEK, DAY, HOUR, TICK, datetime.datetime(1969, 7, 20)),
        SourceLateness(HOUR),
        DeltaTableSource("main", "shop", "events"),
        DeltaTableSource("main", "shop", "events", lateness=SourceLateness(HOUR)),
        AggregationFunction(Sum("x"), TumblingWindow(DAY)),
        feature(),
        feature(name=None),
        feature(entity=["k", "k2"]),
        feature(description="Dépenses\nsur trois jours"),
        OfflineStoreConfig("main", "features", "offline"),
        CronSchedule(),
        CronSchedule("0 0 3 * * ?", "Europe/Paris"),
        BackfillRange(),
        BackfillRange(at(day(0)), at(day(1))),
    ]


def test_definitions_compare_and_hash_by_value():
    for i, left in enumerate(definitions()):
        for j, right in enumerate(definitions()):
            assert (left == right) == (i == j), (left, right)
    assert len({*definitions(), *definitions()}) == len(definitions())


def test_definitions_pickle_and_copy():
    assert pickle.loads(pickle.dumps(definitions())) == definitions()
    assert copy.deepcopy(definitions()) == definitions()


def test_definitions_print_as_the_code_that_makes_them():
    scope = {"datetime": datetime}
    exec("from transom.entities import *", scope)
    for definition in definitions():
        assert eval(repr(definition), scope) == definition


def test_definitions_are_immutable():
    entity = ["k"]
    made = feature(entity=entity)
    entity.append("k2")
    assert made == feature()
    for definition, attribute in [(made, "name"), (Sum("x"), "input"), (TumblingWindow(DAY), "window_duration")]:
        with pytest.raises(AttributeError):
            setattr(definition, attribute, getattr(definition, attribute))


def test_arguments_work_by_position():
    start = at(day(0))
    options = {"delay": HOUR, "offset": TICK, "start_time": start}
    assert TumblingWindow(DAY, HOUR, TICK, start) == TumblingWindow(window_duration=DAY, **options)
    assert SlidingWindow(WEEK, DAY, HOUR, TICK, start) == SlidingWindow(WEEK, slide_duration=DAY, **options)
    arguments = feature_arguments(SPEND)
    assert Feature(arguments["source"], arguments["function"], ["k"], "ts", "spend") == feature()


def test_clone_changes_only_the_name():
    assert feature().clone() == feature()
    assert feature().clone(new_name="other") == feature(name="other")


@pytest.mark.parametrize(
    ("operator", "window", "name"),
    [
        (Sum, SlidingWindow(WEEK, DAY), "amount_sum_sliding_7d_1d"),
        (Count, SlidingWindow(30 * DAY, HOUR, delay=DAY), "amount_count_sliding_30d_1h_1d"),
        (Avg, TumblingWindow(DAY, delay=2 * HOUR), "amount_avg_tumbling_1d_2h"),
        (Min, TumblingWindow(36 * HOUR, offset=HOUR), "amount_min_tumbling_36h"),
        (Max, TumblingWindow(timedelta(seconds=61)), "amount_max_tumbling_61s"),
        (VarPop, TumblingWindow(timedelta(seconds=1.5)), "amount_var_pop_tumbling_1500ms"),
        (VarSamp, SlidingWindow(1001 * TICK, TICK), "amount_var_samp_sliding_1001us_1us"),
        (StddevPop, TumblingWindow(48 * HOUR), "amount_stddev_pop_tumbling_2d"),
        (StddevSamp, TumblingWindow(1.5 * HOUR), "amount_stddev_samp_tumbling_90m"),
    ],
)
def test_generated_names(operator, window, name):
    assert feature(function=AggregationFunction(operator("amount"), window), name=None).name == name


@pytest.mark.parametrize(
    ("make", "arguments", "parameter"),
    [
        (TumblingWindow, {"window_duration": ZERO}, "window_duration"),
        (TumblingWindow, {"window_duration": -DAY}, "window_duration"),
        (TumblingWindow, {"window_duration": None}, "window_duration"),
        (TumblingWindow, {"window_duration": timedelta.max}, "window_duration"),
        (TumblingWindow, {"window_duration": DAY, "delay": -TICK}, "delay"),
        (TumblingWindow, {"window_duration": DAY, "offset": -TICK}, "offset"),
        (TumblingWindow, {"window_duration": DAY, "offset": DAY}, "offset"),
        (SlidingWindow, {"window_duration": ZERO, "slide_duration": DAY}, "window_duration"),
        (SlidingWindow, {"window_duration": WEEK, "slide_duration": ZERO}, "slide_duration"),
        (SlidingWindow, {"window_duration": WEEK, "slide_duration": -DAY}, "slide_duration"),
        (SlidingWindow, {"window_duration": DAY, "slide_duration": DAY}, "slide_duration"),
        (SlidingWindow, {"window_duration": DAY, "slide_duration": WEEK}, "slide_duration"),
        (SlidingWindow, {"window_duration": WEEK, "slide_duration": DAY, "delay": -TICK}, "delay"),
        (SlidingWindow, {"window_duration": WEEK, "slide_duration": DAY, "offset": DAY}, "offset"),
        (SourceLateness, {"settling_delay": -TICK}, "settling_delay"),
        (feature, {"entity": None}, "entity"),
        (feature, {"entity": []}, "entity"),
        (feature, {"timeseries_column": None}, "timeseries_column"),
        (CronSchedule, {"quartz_cron_expression": "0 0 3 * * ?", "mode": CronScheduleMode.DERIVED}, "DERIVED"),
    ],
)
def test_constructors_name_the_bad_parameter(make, arguments, parameter):
    with raises_naming(InvalidParameterValue, parameter):
        make(**arguments)


def test_the_edges_of_the_allowed_ranges_are_accepted():
    window = SlidingWindow(DAY + TICK, DAY, delay=ZERO, offset=DAY - TICK)
    assert (window.window_duration, window.slide_duration, window.offset) == (DAY + TICK, DAY, DAY - TICK)
    assert SourceLateness(ZERO).settling_delay == ZERO


@pytest.mark.parametrize("duration", [7, "7d"])
def test_a_duration_must_be_a_timedelta(duration):
    with raises_naming((TypeError, InvalidParameterValue), "window_duration"):
        TumblingWindow(duration)


def test_a_cron_expression_makes_a_schedule_manual():
    assert CronSchedule().mode == CronScheduleMode.DERIVED
    assert CronSchedule("0 0 3 * * ?").mode == CronScheduleMode.MANUAL
