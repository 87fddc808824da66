"""An unkeyed backlog on real Kafka, shared by two workers."""

import pytest

from testkit import backlog
from testkit.topics import records
from testkit.workers import wait_for
from tests.support.forks import ForkedWorker

pytestmark = pytest.mark.kafka


def test_it_gives_the_history_and_alerts_of_replay(broker, unique):
    app, topic, frame = unique("app"), unique("in"), backlog.simulate(sensors=20, days=3)
    backlog.write(broker, topic, frame, keyed=False)
    expected = backlog.expected_of(frame)
    assert {one[2] for one in expected} >= {"spike", "peer", 60}
    with (
        ForkedWorker(broker, app, "--topic", topic) as one,
        ForkedWorker(broker, app, "--topic", topic) as other,
    ):
        one.ready(), other.ready()
        wait_for(
            lambda: not backlog.differences(broker, app, expected),
            lambda: sorted(backlog.differences(broker, app, expected), key=str)[:10],
        )
    assert not records(broker, f"{app}.rejected")
