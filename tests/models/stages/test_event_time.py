"""However readings are spread over partitions and workers, they give the history and alerts of `replay`."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from densiflow.models.readings import Decoded, select
from densiflow.models.records import AlertRecord, HistoryRecord, RejectedRecord
from densiflow.models.stages import watermarks
from densiflow.models.stages.replay import Pipeline
from tests.models.alerts.fleets import START_S, TIMED, WINDOW, healthy, readings_of
from tests.models.stages.simulated_fleet import Fleet, Source

RULES, NOW, BUDGET = replace(TIMED, history_s=1e9), START_S + 1e8, 600


@cache
def story():
    """All step up together; one sensor fails, one spikes, one has an outage and one dies."""
    values = healthy(6, 16)
    values[:, 4 * WINDOW :] += 6
    values[0, 11 * WINDOW :] += 12
    values[1, 9 * WINDOW + 7] += 60
    values[2, 5 * WINDOW + 13 : 8 * WINDOW + 50] = np.nan
    values[3, 7 * WINDOW :] = np.nan
    pipeline = Pipeline(RULES, (records := []).append, NOW)
    pipeline.feed(Decoded(readings := readings_of(values)))
    pipeline.finish()
    return readings, results(records)


def results(records):
    """A worker measures silence by the wall clock, and a sensor's `status` with it."""
    history = {(one.sensor, one.window_end): one for one in records if type(one) is HistoryRecord}
    alerts = [one for one in records if type(one) is AlertRecord and one.kind != "silent"]
    return (
        {key: (one.count, round(one.mean, 9), round(one.stddev, 9)) for key, one in history.items()},
        sorted((one.sensor, one.kind, one.time, one.state, one.id) for one in alerts),
        [one for one in records if type(one) is RejectedRecord],
    )


def spread(readings, random):
    partitions = int(random.integers(2, 13))
    homes = random.choice(
        [
            random.choice(partitions, len(readings), p=random.dirichlet(np.ones(partitions))),
            readings.stream % partitions,  # keyed
            random.integers(partitions, size=len(readings))[np.arange(len(readings)) // 90],  # sticky
            ((readings.time - START_S) // (6 * WINDOW)).astype(int) % partitions,  # moved to another topic
        ]
    )
    topics = int(random.integers(1, 4))
    return [
        Source(f"topic-{home % topics}", home // topics, select(readings, homes == home))
        for home in range(partitions)
    ]


@pytest.fixture(autouse=True)
def small_budget(monkeypatch):
    monkeypatch.setattr(watermarks, "BUDGET", BUDGET)
    monkeypatch.setattr(watermarks, "_LEAST_SHARE", 50)


def test_the_story_has_alerts_of_each_kind():
    _, (history, alerts, rejected) = story()
    assert {alert[:2] for alert in alerts} >= {("s0", "peer"), ("s0", "drift"), ("s1", "spike")}
    assert (sum(count for count, *_ in history.values()), rejected) == (len(story()[0]), [])


@pytest.mark.parametrize("seed", range(10))
def test_any_topics_partitions_paces_batches_and_restarts(seed):
    (readings, expected), random = story(), np.random.default_rng(seed)
    workers = int(random.integers(1, 4))
    fleet = Fleet(RULES, spread(readings, random), workers, int(random.integers(1, 5)), NOW)
    assert results(fleet.run(random, random.choice([20, 200, 2000]), random.choice([0, 0.5, 1]))) == expected


def test_a_backlog_waits_in_its_partitions_and_not_in_memory():
    (readings, expected), random = story(), np.random.default_rng(0)
    homes = np.arange(len(readings)) % 4
    fleet = Fleet(
        RULES, [Source("in", home, select(readings, homes == home)) for home in range(4)], 1, 1, NOW
    )
    assert results(fleet.run(random, 2000, backlog=1)) == expected
    assert fleet.most_waiting < 4 * BUDGET < len(readings) / 4
