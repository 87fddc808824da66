"""A worker that meets more names than it has room for."""

import gc
import math
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest

from densiflow.config.settings import load_settings
from densiflow.formats.messages.decoder import Decoder
from densiflow.models.readings import Origin, Readings, Stream
from densiflow.models.rules import Profile, Rules, Shape
from densiflow.models.stages.density import DensityStage, SensorBudget
from densiflow.models.stages.inbox import Inbox
from densiflow.models.stages.route import Router
from densiflow.runtime.memory import sensors_allowed, within_budget
from testkit.messages import message
from testkit.sensors import Collected
from testkit.topics import records, send
from testkit.workers import wait_for
from tests.support.forks import ForkedWorker

START_S = 1_700_000_400


def test_the_budget_bounds_sensors_by_their_largest_size():
    rules, budget = Rules(), load_settings(flags={"memory": "4Gi"}).memory
    assert budget == 4 << 30 and 80_000 < within_budget(rules, budget).max_sensors < 90_000
    assert within_budget(replace(rules, max_sensors=50), budget).max_sensors == 50
    assert within_budget(Rules({"": Profile(Shape(sub_windows=1000))}), budget).max_sensors < 3000


@pytest.mark.parametrize("partitions", [2, 3, 8, 16, 50])
def test_full_workers_have_room_for_the_partitions_of_one_that_is_lost(partitions):
    rules = within_budget(Rules(), 4 << 30)
    assert sensors_allowed(rules, partitions, partitions) == rules.max_sensors
    for workers in range(2, partitions + 1):
        for owned in {partitions // workers, math.ceil(partitions / workers)}:
            in_a_partition = sensors_allowed(rules, owned, partitions) / owned
            assert 0.4 < in_a_partition * math.ceil(partitions / (workers - 1)) / rules.max_sensors <= 1
    assert sensors_allowed(within_budget(Rules(max_sensors=50), 4 << 30), 1, partitions) == 50


def test_a_worker_beside_another_takes_half_of_what_fits(broker, unique):
    app, topic = unique("app"), unique("in")
    flags = ["--topic", topic, "--memory", "1Gi", "--sub-windows", "120"]  # Room for 1,000.
    with ForkedWorker(broker, app, *flags) as one, ForkedWorker(broker, app, *flags) as other:
        wait_for(lambda: [w.ready().metric("densiflow_partitions") for w in (one, other)] == [1, 1], "halves")
        send(broker, topic, [{"sensor": f"s{n}", "value": 1} for n in range(3000)])
        wait_for(lambda: len(records(broker, f"{app}.rejected")) == 2000, "the refusals")
        assert [worker.metric("densiflow_sensors") for worker in (one, other)] == [500, 500]


@pytest.mark.parametrize(
    "document",
    [
        lambda n: {"sensor": f"{n:x>240}", "group": f"{n:y>240}", "t": 1},
        lambda n: {"sensor": "a", f"{n:x>200}": 1},
        lambda n: {"sensor": "a", "t": 1, f"{n:x>900}": "no number"},
    ],
)
def test_the_memory_of_names_levels_off_under_a_flood(document):
    decoder = Decoder(load_settings(flags={"value": "*"}), max_sensors=400)
    router, inbox, sizes = Router(1), Inbox({}), []
    gc.disable()  # A worker seldom collects.
    tracemalloc.start()
    try:
        for first in range(0, 20_000, 500):
            messages = [message(document(n), offset=n) for n in range(first, first + 500)]
            for _, pack in router.route(
                Origin("in"), decoder.decode(Origin("in"), messages, START_S), prompt=True
            ):
                inbox.receive(pack, sensors=100)
            sizes.append(tracemalloc.get_traced_memory()[0])
    finally:
        tracemalloc.stop()
        gc.enable()
    assert max(sizes[20:]) < 1.2 * max(sizes[:20])


@pytest.mark.parametrize("pace_s", [10, 3600])
def test_one_off_names_give_way_and_a_fleet_that_is_too_large_keeps_most_of_its_own(pace_s):
    stage, sink = DensityStage(Rules(), SensorBudget(100)), Collected()

    def hear(names, now):
        order = np.arange(len(names))
        streams = [Stream(name, "") for name in names]
        stage.apply(Readings(streams, order, now + 0.0 * order, order, 1.0 * order), Origin(""), now, sink)
        for second in range(5, min(pace_s, 700), 5):
            stage.tick(now + second, sink, lag_s=0)

    hear([f"once-{k}" for k in range(150)], START_S)
    for turn in range(1, 12):
        hear(["real"], START_S + turn * pace_s)
    assert "real" in stage and len(stage) in (90, 91)
    stage.close()
    stage, fleet = DensityStage(Rules(), SensorBudget(100)), [f"slow-{k}" for k in range(150)]
    for turn in range(3):
        hear(fleet, START_S + turn * pace_s)
    assert sum(len(stage.quadruples(name)) > 0 for name in fleet[:90] if name in stage) >= 80
