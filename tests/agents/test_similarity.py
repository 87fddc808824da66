"""The similarity table's contents, with no broker."""

import asyncio
import threading

import pytest

from densiflow.agents.commands import Commands
from densiflow.agents.outputs import Outputs
from densiflow.agents.similarity import PeerGroups, Shared
from densiflow.config.settings import Settings
from densiflow.kafka.topics import Topics
from densiflow.models.rules import Rules
from densiflow.models.stages.density import SensorBudget
from densiflow.monitoring.metrics import Metrics
from densiflow.runtime.state.outbox import Outbox
from testkit.encoded import encoded
from testkit.sensors import snapshots
from tests.support.memory_kafka import singly


@pytest.mark.parametrize("forgotten", [True, False])
def test_a_sensor_that_leaves_while_its_round_is_scored_gets_no_record(forgotten):
    metrics, scoring = Metrics(Settings()), []
    density, outputs = (Outputs(Topics("app", 1), metrics, series, Outbox()) for series in (0, 1))
    shared = Shared(Rules(), SensorBudget(9), Commands(), metrics, scoring.append)
    groups = PeerGroups(shared, lambda: 0.0, list, outputs, {})
    made = snapshots([[1.0, 2.0], [2.0, 3.0], [3.0, 5.0]], 10)
    for record, digest in zip(made.records, made.digests, strict=True):
        density.snapshots(encoded(record), digest)
        groups.apply(singly(density.outbox.take())[-1], 0.0, quiet=False)
    assert list(groups["fleet"]) == ["00000", "00001", "00002"]
    groups.tick(5.0, lag_s=0.0)
    density.leave("fleet", "00001", forgotten)
    groups.apply(*singly(density.outbox.take()), 5.0, quiet=False)
    asyncio.run(*scoring)
    assert [(write.key, bool(write.value)) for write in singly(outputs.outbox.take())] == [
        *[(b"00001", False)] * forgotten,
        (b"00000", True),
        (b"00002", True),
        (b"fleet", True),
    ]


def test_a_sensor_that_moves_to_another_workers_group_takes_its_series_along():
    metrics, scoring = Metrics(Settings(metrics_sensors=["*"])), []
    density, outputs = (Outputs(Topics("app", 1), metrics, series, Outbox()) for series in (0, 1))
    shared = Shared(Rules(), SensorBudget(9), Commands(), metrics, scoring.append)
    groups = PeerGroups(shared, lambda: 0.0, list, outputs, {})
    made = snapshots([[1.0, 2.0], [2.0, 3.0]], 10)
    for record, digest in zip(made.records, made.digests, strict=True):
        density.snapshots(encoded(record), digest)
        groups.apply(singly(density.outbox.take())[-1], 0.0, quiet=False)
    groups.tick(5.0, lag_s=0.0)
    asyncio.run(*scoring)
    series = "densiflow_sensor_nearest_distance", {"sensor": "00001", "group": "fleet"}
    assert metrics.registry.get_sample_value(*series) > 0
    density.leave("fleet", "00001", False)
    groups.apply(*singly(density.outbox.take()), 5.0, quiet=False)
    assert metrics.registry.get_sample_value(*series) is None


@pytest.mark.parametrize("upgrades", [True, False])
def test_the_alerts_of_an_earlier_release_are_read_off_the_event_loop(upgrades):
    metrics, readers = Metrics(Settings()), []

    def published():
        readers.append(threading.current_thread())
        return []

    outputs = Outputs(Topics("app", 1), metrics, 1, Outbox())
    groups = PeerGroups(
        Shared(Rules(), SensorBudget(9), Commands(), metrics, None), float, published, outputs, {}
    )
    groups.replays_earlier_release = upgrades
    asyncio.run(groups.prepare())
    for now in (5.0, 6.0):
        groups.tick(now, lag_s=0.0)
    assert len(readers) == upgrades and threading.current_thread() not in readers
