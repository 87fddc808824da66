"""The density table's protocol, with no broker: Kafka and the clock are stand-ins, and the rest is real."""

import asyncio
import inspect
import random
import sys

import numpy as np
import pytest

from densiflow.agents.commands import Commands, Order
from densiflow.agents.density import SensorWindows, Shared
from densiflow.agents.forgetting import SentBefore
from densiflow.agents.outputs import Outputs
from densiflow.config.settings import Settings
from densiflow.errors import DensiflowError
from densiflow.kafka.topics import Topics
from densiflow.models.alerts.commands import Accept, Forget
from densiflow.models.readings import Decoded, Origin, Stream
from densiflow.models.records import RejectedRecord
from densiflow.models.rules import Profile, Rules, Shape
from densiflow.models.stages.density import SensorBudget
from densiflow.models.stages.route import Due, Release, Router, encode_record
from densiflow.monitoring.health import Health
from densiflow.monitoring.metrics import Metrics
from densiflow.monitoring.rejection_watch import RejectionWatch
from densiflow.runtime.client.group import Lease
from densiflow.runtime.client.transactions import CommitError
from densiflow.runtime.state import outbox
from densiflow.runtime.state.cluster import LostPartitionError
from densiflow.runtime.state.partition import PartitionState as State
from densiflow.runtime.state.partition import TableContext
from densiflow.runtime.state.table import ChangelogTable
from densiflow.runtime.state.turns import Turns
from densiflow.runtime.transport import BatchApp
from tests.models.window.rig import readings_of
from tests.support.memory_kafka import START_S, Connection, ManualClock, MemoryKafka, MemoryWriter

CHECKPOINT_S, STALL_S = 30, 20
SETTINGS = Settings(app="app")


class Owner:
    """A worker that has just been given the partitions."""

    def __init__(self, kafka, rules, partitions):
        self.cluster, topics, commands = Connection(kafka), Topics("app", partitions), kafka.commands
        self.app, metrics, self.health = BatchApp("app"), Metrics(SETTINGS), Health(STALL_S, kafka.clock)
        context = TableContext(topics, self.cluster, kafka.clock, metrics, self.health, CHECKPOINT_S)

        async def ends_at(timestamp):
            return [(Origin("in"), kafka.sent_before_forget)]

        sent_before = SentBefore(ends_at)
        shared = Shared(
            rules, SensorBudget(10), commands, sent_before, metrics, RejectionWatch(), lambda: 0.25
        )

        def windows(number, outbox, stored):
            return SensorWindows(shared, Outputs(topics, metrics, number, outbox), stored)

        async def look_up():
            while True:
                await kafka.clock.sleep(0.5)
                await sent_before.look_up()

        self.table = ChangelogTable(self.app, "density", context, windows)
        writers = [MemoryWriter(kafka, self.cluster, name) for name in ("commit", "save")]
        self.turns = Turns(context, self.table.held.values, *writers, lambda: 0.25, lambda cursor: 0.0)
        kafka.leases = {number: Lease(number) for number in range(partitions)}
        self.keeping = asyncio.gather(*map(self.table.keep, kafka.leases.values()))
        self.turning = asyncio.create_task(self.turns.run())
        applying = self.table.apply_log(self.cluster.batches(), self.turns.hurry)
        self._others = [
            asyncio.create_task(work) for work in (self.cluster.fetch_for_ever(), applying, look_up())
        ]

    @property
    def state(self):
        return self.table.held[0].state

    def freeze_before(self, step):
        """Returns what thaws it."""
        thawed = asyncio.Event()
        self.cluster.before[step] = thawed.wait
        return thawed.set

    def fail_before(self, step):
        async def fail():
            raise (LostPartitionError if step == "read" else CommitError)(f"{step} failed")

        self.cluster.before[step] = fail

    def kill(self):
        for task in (self.keeping, self.turning, *self._others):
            task.cancel()


class World(MemoryKafka):
    def __init__(self):
        super().__init__(ManualClock())
        self.wait, self.sent, self.commands = self.clock.advance, 0, Commands()
        self.changelog = self.changelogs[0]

    def start(self, estimator="clustered", partitions=1, **profile):
        return Owner(
            self,
            Rules(
                {"": Profile(Shape(100.0, True, 10, estimator), **profile)},
                refresh_s=1.0,
                retention_s=20.0 if profile else None,
            ),
            partitions,
        )

    def send(self, count, number=0, prompt=True):
        """Readings of `pump`, one a second, whose values count up; then one unreadable message."""
        steps = self.sent + np.arange(count)
        readings = readings_of([Stream("pump", "g")], [0] * count, START_S + steps, steps, 2 * self.sent)
        self.sent += count
        unreadable = RejectedRecord(reason="malformed", detail="", offset=2 * self.sent - 1)
        for _, pack in Router(1).route(Origin("in"), Decoded(readings, [unreadable]), prompt=prompt):
            self.append(pack, number)

    def assert_exact(self, rejections):
        totals = [record["total"] for record in self.records("app.density") if record["sensor"] == "pump"]
        assert totals == sorted(totals) and totals[-1] == self.sent
        offsets = [record["offset"] for record in self.records("app.rejected")]
        assert len(offsets) == len(set(offsets)) == rejections


def in_a_world(test):
    def run(**arguments):
        async def main():
            await test(World(), **arguments)

        asyncio.run(main())

    signature = inspect.signature(test)
    run.__signature__ = signature.replace(parameters=list(signature.parameters.values())[1:])
    return run


@pytest.mark.parametrize("estimator", ["clustered", "single"])
@in_a_world
async def test_a_name_gives_the_quadruples_of_its_sub_windows(world, estimator):
    owner = world.start(estimator)
    world.send(25)
    await world.wait(1)
    table = owner.app.tables["density"]
    assert (list(table), len(table), "pump" in table, table.get("fan")) == (["pump"], 1, True, None)
    assert table.changelog_topic.get_topic_name() == "app-density-changelog"
    quadruples = np.array(table["pump"])
    assert np.unique(quadruples[:, 0]).tolist() == [START_S, START_S + 10, START_S + 20]
    for first, readings in (0, np.arange(10)), (10, np.arange(10, 20)), (20, np.arange(20, 25)):
        _, counts, means, spreads = quadruples[quadruples[:, 0] == START_S + first].T
        square = np.average(spreads**2 + means**2, weights=counts)
        assert (counts.sum(), np.average(means, weights=counts), square) == pytest.approx(
            (len(readings), readings.mean(), (readings**2).mean())
        )


@in_a_world
async def test_nothing_is_written_by_key(world):
    table = world.start().table
    with pytest.raises(TypeError, match="only through app-readings"):
        table["pump"] = []
    with pytest.raises(TypeError, match="only through app-readings"):
        del table["pump"]


@in_a_world
async def test_a_partition_passes_through_its_states(world):
    owner, seen = world.start(), []
    for thaw in [owner.freeze_before(step) for step in ("read", "fetch")]:
        await world.wait(1)
        seen.append(owner.state)
        thaw()
    await world.wait(1)
    assert [*seen, owner.state] == [State.LOADING, State.REPLAYING, State.LIVE]
    owner.fail_before("commit")
    world.send(5)
    await world.wait(0.3)
    assert (owner.state, len(owner.table), owner.cluster.cursors) == (State.LOST, 0, {})
    await world.wait(5)
    assert owner.state == State.LIVE
    world.assert_exact(rejections=1)


@in_a_world
async def test_a_successor_applies_the_published_log_in_silence(world):
    first = world.start()
    world.send(35)
    await world.wait(3)
    published, quadruples = len(world.records("app.density")), first.table["pump"]
    assert published == 4 and b"spump" not in world.changelog
    first.kill()
    second = world.start()
    await world.wait(3)
    assert second.table["pump"] == quadruples
    assert {record["total"] for record in world.records("app.density")[published:]} <= {35}
    world.assert_exact(rejections=1)


@pytest.mark.parametrize("crash_after_s", [1, CHECKPOINT_S + 1])
@in_a_world
async def test_readings_that_wait_for_the_watermark_outlast_a_crash(world, crash_after_s, monkeypatch):
    monkeypatch.setattr("densiflow.agents.density._ORPHANED_S", 1000)
    first = world.start()
    world.send(35, prompt=False)
    await world.wait(crash_after_s)
    first.kill()
    world.start()
    await world.wait(3)
    assert not world.records("app.density")
    world.append(encode_record(Release([Due(Origin("in"))])))
    await world.wait(3)
    world.assert_exact(rejections=1)


@in_a_world
async def test_readings_that_no_router_releases_are_counted_once(world):
    first = world.start()
    world.send(35, prompt=False)
    for second in range(20):  # Another origin's readings come and go meanwhile.
        readings = readings_of([Stream("fan", "g")], [0], [START_S + second], [1.0], second)
        for _, pack in Router(1).route(Origin("other"), Decoded(readings)):
            world.append(pack)
        await world.wait(1)
        world.append(encode_record(Release([Due(Origin("other"))])))
    world.assert_exact(rejections=1)
    first.kill()
    world.start()
    world.send(5)
    await world.wait(20)
    world.assert_exact(rejections=2)


@in_a_world
async def test_an_owner_frozen_before_a_write_cannot_follow_its_successor(world):
    first = world.start()
    thaw = first.freeze_before("commit")
    world.send(15)
    await world.wait(1)
    world.start()
    world.send(15)
    await world.wait(3)
    thaw()
    await world.wait(0.1)
    assert first.state == State.LOST
    await world.wait(3)
    world.assert_exact(rejections=2)


@in_a_world
async def test_records_of_the_log_that_no_worker_wrote_are_passed_over(world, caplog):
    world.start()
    for junk in (
        None,
        b"",
        b"\x08\x96\x01",
        b'{"sensor": "a"}',
        b"\0\0\0\0\1",
        b"\2junk",
        b"\2" + b"\x91" * 10**5,
    ):
        world.send(3)
        world.append(junk)
    world.send(3)
    await world.wait(3)
    world.assert_exact(rejections=8)
    assert caplog.text.count("passing over") == 7


@in_a_world
async def test_a_decision_of_any_length_is_journalled_in_records_that_kafka_takes(world):
    world.commands.orders += [Order(offset, offset, Accept(f"{offset:200}")) for offset in range(10_000)]
    first = world.start()
    await world.wait(1)
    journal = [write for write in world.written if write.key.startswith(b"\0journal")]
    assert len(journal) > 1 and max(len(write.value) for write in journal) < 900_000
    first.kill()
    world.start()
    await world.wait(1)
    assert [write for write in world.written if write.key.startswith(b"\0journal")] == journal


@pytest.mark.parametrize("crash_after_s", [0, 0.3, 1, CHECKPOINT_S + 1])
@pytest.mark.parametrize("routed", [0, 1, 2])
@in_a_world
async def test_forget_covers_what_was_sent_before_it_and_nothing_later(world, routed, crash_after_s):
    """Of two batches, the first was sent before the command. So many of them are routed when it comes."""
    first = world.start()
    world.send(10)
    await world.wait(1)
    first.kill()
    world.sent_before_forget, batches = 2 * (world.sent + 20), [20, 7]
    world.commands.orders.append(Order(0, 0, Forget("p*")))
    for _ in range(routed):
        world.send(batches.pop(0))
    second = world.start()
    await world.wait(crash_after_s)
    second.kill()
    world.start()
    for count in batches:
        world.send(count)
    await world.wait(3)
    assert world.records("app.density")[-1]["total"] == 7


@pytest.mark.parametrize("silent_s", [8, 23])
@in_a_world
async def test_what_the_timer_decided_is_repeated_at_its_place_in_the_log(world, silent_s, monkeypatch):
    monkeypatch.setattr(sys.modules[__name__], "CHECKPOINT_S", 1000)
    first = world.start(silence_s=5)
    world.send(15)
    await world.wait(silent_s)
    assert world.records("app.density")[-1]["status"] == "stale" and b"spump" not in world.changelog
    first.kill()
    second = world.start(silence_s=5)
    await world.wait(2)
    assert world.records("app.density")[-1]["status"] == "stale"
    assert ("pump" in second.table) == (silent_s < 20)
    world.send(4)
    await world.wait(2)
    second.kill()
    third = world.start(silence_s=5)
    await world.wait(2)
    last = world.records("app.density")[-1]
    assert (last["status"], last["total"]) == ("warming", 19 if silent_s < 20 else 4)
    third.turns.close()
    await world.wait(1)
    assert not [key for key, value in world.changelog.items() if value and key.startswith(b"\0journal")]


@in_a_world
async def test_a_large_state_is_checkpointed_once_the_log_outweighs_it(world, monkeypatch):
    def checkpoints():
        return sum(write.key == b"spump" for write in world.written)

    monkeypatch.setattr("densiflow.runtime.state.checkpoints.SMALL_STATE_BYTES", 0)
    world.start()
    world.send(200)
    await world.wait(CHECKPOINT_S + 1)
    world.send(1)
    await world.wait(3 * CHECKPOINT_S)
    assert checkpoints() == 1
    world.send(200)
    await world.wait(CHECKPOINT_S + 1)
    assert checkpoints() == 2


@in_a_world
async def test_a_large_checkpoint_holds_up_no_other_partition_and_the_next_waits_for_it(world, monkeypatch):
    def saved():
        return [number for number in (0, 1) if b"spump" in world.changelogs[number]]

    def last_total():
        return world.records("app.density")[-1]["total"]

    monkeypatch.setattr("densiflow.runtime.state.checkpoints.SMALL_STATE_BYTES", 0)
    owner = world.start(partitions=2)
    thaw = owner.freeze_before("save")
    world.send(200, 0)
    await world.wait(CHECKPOINT_S + 1)
    world.send(30, 0), world.send(300, 1)
    await world.wait(2 * CHECKPOINT_S)
    assert (saved(), last_total()) == ([], 300)
    thaw()
    await world.wait(3)
    assert (saved(), last_total()) == ([0, 1], 230)


@in_a_world
async def test_a_failed_commit_costs_only_the_partitions_that_were_in_it(world):
    owner = world.start(partitions=2)
    await world.wait(1)
    owner.fail_before("commit")
    world.send(5, 1)
    await world.wait(0.3)
    assert [partition.state for partition in owner.table.held.values()] == [State.LIVE, State.LOST]


@in_a_world
async def test_closing_checkpoints_and_purges_the_log(world):
    first = world.start()
    world.send(15)
    await world.wait(1)
    quadruples = first.table["pump"]
    first.turns.close()
    await world.wait(1)
    assert first.turning.result() is None and world.log_starts[0] == len(world.logs[0])
    second = world.start()
    await world.wait(1)
    assert second.table["pump"] == quadruples


@in_a_world
async def test_a_log_that_does_not_reach_back_to_the_checkpoint_is_an_error(world):
    world.send(5)
    world.log_starts[0] = 1
    owner = world.start()
    await world.wait(10)
    with pytest.raises(DensiflowError, match="app-readings has no offset 0"):
        owner.keeping.result()
    assert not world.written


@in_a_world
async def test_a_full_outbox_stops_the_cursor_and_a_stuck_commit_is_unhealthy(world, monkeypatch):
    monkeypatch.setattr(outbox, "FULL_BYTES", 1)
    owner = world.start()
    thaw = owner.freeze_before("commit")
    for _ in range(5):
        world.send(15)
    await world.wait(STALL_S + 1)
    (loaded,) = owner.table.loaded()
    assert (
        len(world.logs[0]) - loaded.cursor.position > 5 and "density partition 0" in owner.health.stalled()[0]
    )
    thaw()
    await world.wait(5)
    assert (loaded.cursor.position, owner.health.stalled()) == (len(world.logs[0]), [])
    world.assert_exact(rejections=5)


@pytest.mark.parametrize("seed", range(5))
@in_a_world
async def test_any_run_of_crashes_and_failed_requests_ends_exact(world, seed):
    rng, owner = random.Random(seed), world.start()
    for _ in range(25):
        world.send(rng.randrange(1, 30))
        await world.wait(rng.choice([0, 0.15, 0.4, 2, CHECKPOINT_S / 2]))
        fault = rng.choice(["kill", "read", "commit", "acknowledge"])
        if fault == "kill":
            owner.kill()
            owner = world.start()
        else:
            owner.fail_before(fault)
    await world.wait(CHECKPOINT_S)
    world.assert_exact(rejections=25)
