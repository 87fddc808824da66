"""Each released worker, and then this one, on one broker."""

import numpy as np
import pytest

from densiflow.models import layouts
from testkit.topics import read_all, records, send, wait_for_totals
from testkit.workers import wait_for
from tests.models.alerts.fleets import START_S, WINDOW, healthy
from tests.support.forks import ForkedWorker
from tests.support.releases import RELEASES, environment_of, released_worker
from tests.support.replay import replay

FLAGS = ["--window", f"{WINDOW}s", "--sub-windows", "5"]


def story():
    """s0 shifts and s1 sticks from the fourth window to the seventh."""
    values = healthy(4, 10)
    values[0, 3 * WINDOW : 7 * WINDOW] += 5
    values[1, 3 * WINDOW : 7 * WINDOW] = values[1].mean()
    return [
        {"sensor": f"s{row}", "value": values[row, second], "time": START_S + second, "group": "plant"}
        for second, row in np.ndindex(values.T.shape)
    ]


@pytest.mark.long  # Each release compiles its own kernels.
@pytest.mark.history
@pytest.mark.timeout(700)
@pytest.mark.parametrize("stored_format", RELEASES)
def test_a_release_is_taken_over_whole_with_its_firing_alerts(broker, unique, stored_format, tmp_path):
    released = environment_of(RELEASES[stored_format])
    app, topic, readings = unique("app"), unique("in"), story()
    sensors, half, more = [f"s{row}" for row in range(4)], len(readings) // 2, len(readings) * 6 // 10
    firing = [("s0", "drift"), ("s0", "peer"), ("s1", "stuck")]

    def alerts(state):
        return sorted(
            (a["sensor"], a["kind"]) for a in records(broker, f"{app}.alerts") if a["state"] == state
        )

    def formats(topic):
        latest = {message.key(): message.value() for message in read_all(broker, topic)}
        return {value[0] for key, value in latest.items() if value and key[:1] not in (b"\0", layouts.PREFIX)}

    with released_worker(released, broker, app, "--topic", topic, *FLAGS) as old:
        send(broker, topic, readings[:half])
        wait_for_totals(broker, app, dict.fromkeys(sensors, half // 4))
        wait_for(lambda: alerts("firing") == firing, "the alerts")
        assert old.stop() == 0
    # Killed long before its next checkpoint, it leaves records of its format in both internal topics.
    with released_worker(released, broker, app, "--topic", topic, *FLAGS, checkpoint="1h"):
        send(broker, topic, readings[half:more])
        wait_for_totals(broker, app, dict.fromkeys(sensors, more // 4))
    changelogs = [f"{app}-density-changelog", f"{app}-similarity-changelog"]
    assert list(map(formats, changelogs)) == [{stored_format}] * 2

    with ForkedWorker(broker, app, "--topic", topic, *FLAGS) as new:
        wait_for(lambda: new.ready().metric("densiflow_alerts_firing") == len(firing), "the firing alerts")
        send(broker, topic, readings[more:])
        snapshots = wait_for_totals(broker, app, dict.fromkeys(sensors, len(readings) // 4))
        wait_for(lambda: alerts("resolved") == firing, "the alerts to resolve")
        assert new.stop() == 0
    assert alerts("firing") == firing
    assert list(map(formats, changelogs)) == [{3}, {3}]
    densities, _ = replay(readings, tmp_path, *FLAGS)
    for sensor, expected in densities.items():
        assert snapshots[sensor] | {"status": None} == expected | {"status": None}
