"""What a released worker left in Kafka, besides sensors and groups. These bytes must never be changed."""

import pytest

from densiflow.agents.commands import Commands
from densiflow.agents.density import SensorWindows, Shared
from densiflow.agents.outputs import Leave, Outputs, read_digest_record
from densiflow.config.settings import Settings
from densiflow.errors import IncompatibleStateError
from densiflow.kafka.topics import Topics
from densiflow.models.migrations import upgrade_pack
from densiflow.models.readings import Origin, Stream
from densiflow.models.rules import Rules
from densiflow.models.stages.density import SensorBudget
from densiflow.models.stages.inbox import GUARD_KEY, Inbox
from densiflow.monitoring.metrics import Metrics
from densiflow.monitoring.rejection_watch import RejectionWatch
from densiflow.runtime.client.catalogue import NO_TOPIC_ID
from densiflow.runtime.state.checkpoints import HEADER_KEY, LoadedPartition
from tests.support.memory_kafka import feed

HEADER = b'{"format":1,"partitions":2,"log_id":"log","checkpoint":40,"published":45}'
GUARD_AT_OFFSET_7 = bytes.fromhex("919393a2696e02a26964ce00700000ff")
PACK_OF_OFFSETS_7_AND_8 = bytes.fromhex(
    "019593a2696e02a2696491c40794a161a167c3a0c4280000700000000000000000000000594000000100000080000000"
    "0000000000000040594000000200c418000000000000f83f00000000000004400000000000000c4090"
)


def load(header=HEADER, partitions=2, log_id="log"):
    metrics, stored = Metrics(Settings()), {HEADER_KEY: header, GUARD_KEY: GUARD_AT_OFFSET_7}
    topics = Topics("app", partitions)

    def windows(number, outbox, stored):
        shared = Shared(Rules(), SensorBudget(10), Commands(), None, metrics, RejectionWatch(), lambda: 0.25)
        return SensorWindows(shared, Outputs(topics, metrics, number, outbox), stored)

    return LoadedPartition("density", 0, log_id, stored, windows, topics)


def test_a_stored_guard_admits_only_the_new_part_of_a_waiting_pack():
    new = Inbox({GUARD_KEY: GUARD_AT_OFFSET_7}).receive(upgrade_pack(PACK_OF_OFFSETS_7_AND_8), 0)
    readings = new.released.readings
    assert (new.released.origins.at(0), new.repeats, [*readings.streams]) == (
        Origin("in", 2, "id"),
        1,
        [Stream("a", "g", True)],
    )
    columns = readings.offset, readings.time, readings.samples, readings.value
    assert [column.tolist() for column in columns] == [[8], [101], [2], [2.5, 3.5]]


def test_a_header_gives_the_checkpoint_and_the_end_of_recovery():
    loaded = load()
    assert (loaded.cursor.position, loaded.replayed) == (40, False)
    for stop, replayed in (44, False), (45, True):
        loaded.apply(feed(loaded.cursor, stop), 0.0)
        assert loaded.replayed == replayed


def test_positions_in_a_log_that_was_made_again_are_dropped():
    assert load(log_id="another").cursor.position == 0


def test_positions_are_kept_when_the_cluster_starts_or_stops_giving_topic_ids():
    assert load(HEADER.replace(b'"log"', f'"{NO_TOPIC_ID}"'.encode())).cursor.position == 40
    assert load(log_id=NO_TOPIC_ID).cursor.position == 40


def test_a_waiting_leave_record_is_read():
    assert read_digest_record(b"\x81\x93\xa1g\xa1a\xc3", Rules()) == Leave("g", "a", forgotten=True)


@pytest.mark.parametrize(
    ("changed", "message"),
    [({"header": b'{"format":4}'}, "format 4"), ({"partitions": 3}, "stored in 2 partitions")],
)
def test_state_that_does_not_fit_is_refused(changed, message):
    with pytest.raises(IncompatibleStateError, match=message):
        load(**changed)
