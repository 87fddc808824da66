"""Wrong clocks, uploads and retries, through a real worker on real Kafka."""

import time
from collections import Counter

import numpy as np
import pytest

from testkit.topics import create_topic, records, send, wait_for_totals
from testkit.workers import wait_for
from tests.models.window.test_wrong_clocks import jumping
from tests.support.forks import ForkedWorker
from tests.support.replay import replay


def uploading(end, live):
    """Three buffered days, with so many live readings after each hundred."""
    old, places = end - 3 * 86_400 + 60.0 * np.arange(-100, 4300), np.arange(100, 4400, 100).repeat(live)
    times = np.insert(old, places, end - 100 + np.arange(len(places)) / live)
    return times, np.random.default_rng(0).normal(size=len(times))


def test_a_worker_and_replay_agree(broker, unique, tmp_path):
    app, now = unique("app"), float(int(time.time()))
    retried = [now - 100 + k for k in range(100)] * 2
    series = {
        "jumper": jumping(now, 2)[:2],
        "backfill-1": uploading(now, 1),
        "backfill-2": uploading(now, 2),
        "retried": (retried, [at % 7 for at in retried]),
    }
    readings = [
        {"sensor": sensor, "group": sensor, "time": float(at), "value": float(value)}
        for sensor, columns in series.items()
        for at, value in zip(*columns, strict=True)
    ]
    create_topic(broker, f"{app}_in", 1)
    send(broker, f"{app}_in", readings)
    totals = {"jumper": 718, "backfill-1": 4443, "backfill-2": 4486, "retried": 100}
    with ForkedWorker(broker, app, "--topic", f"{app}_in") as worker:
        worker.ready()
        worked = wait_for_totals(broker, app, totals)
        wait_for(lambda: len(records(broker, f"{app}.rejected")) >= 102)
    reasons = Counter(record["reason"] for record in records(broker, f"{app}.rejected"))
    assert reasons == {"time_jump": 2, "duplicate": 100}
    replayed, _ = replay(readings, tmp_path, "--window", "1h")
    for sensor in "jumper", "backfill-1", "backfill-2", "retried":
        for field in "total", "count", "mean":
            assert worked[sensor][field] == pytest.approx(replayed[sensor][field]), (sensor, field)
