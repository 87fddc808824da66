"""The real command line, with traps that kill or freeze the worker at exact moments.

A file in the folder $TRAPS arms the trap of that name. The first worker to get there takes the file, leaves
its process id in `sprung`, and signals itself. A `hang` trap holds for as long as its file is there.
$SABOTAGE removes a safeguard, to show that the harness notices. With $OLD_PROTOCOL, the worker makes only
the requests of Kafka 2.1, whose answers have no topic ids.
"""

import asyncio
import os
import signal
import time
import uuid
from pathlib import Path

from densiflow.cli.main import main
from densiflow.models.stages.route import OffsetGuard
from densiflow.runtime.driver import connections, transactions
from densiflow.runtime.driver.producing import Producer
from densiflow.runtime.state import cluster, recovery
from densiflow.runtime.state.checkpoints import HEADER_KEY, LoadedPartition
from densiflow.runtime.state.fence import FencedWriter
from tests.support.memory_kafka import pairs, singly

TRAPS = Path(os.environ["TRAPS"])
SABOTAGE = os.environ.get("SABOTAGE")
OLD_VERSIONS = {1: 10, 2: 4, 3: 7}
"""Of Fetch, ListOffsets and Metadata."""
real_init, real_fence, real_commit = FencedWriter.__init__, FencedWriter.fence, FencedWriter.commit
real_write, real_apply, real_admit = Producer.write, LoadedPartition.apply, OffsetGuard.admit
real_connect = connections.create_conn


def trap(name, number):
    try:
        (TRAPS / name).unlink()
    except FileNotFoundError:
        return
    (TRAPS / "sprung").write_text(str(os.getpid()))
    os.kill(os.getpid(), number)


def init(self, brokers, name, compression):
    real_init(self, brokers, uuid.uuid4().hex if SABOTAGE == "fence" else name, compression)


async def fence(self):
    trap("freeze-before-fence", signal.SIGSTOP)
    await real_fence(self)


def is_state(topic, key):
    return topic.endswith("-density-changelog") and key != HEADER_KEY


async def commit(self, writes):
    if any(is_state(write.topic, write.key) for write in singly(writes)):
        trap("freeze-before-write", signal.SIGSTOP)
    await real_commit(self, writes)


async def write(self, records):
    await real_write(self, records)
    if any(is_state(partition.topic, key) for partition, some in records.items() for key, _ in pairs(some)):
        trap("kill-in-checkpoint", signal.SIGKILL)


async def connect(*address, **options):
    connection = await real_connect(*address, **options)
    for key, newest in OLD_VERSIONS.items():
        connection._versions[key] = connection._versions[key][0], newest
    return connection


async def read_changelog(*arguments):
    while (TRAPS / "hang-in-recovery").exists():
        await asyncio.sleep(0.1)
    return await recovery.read_changelog(*arguments)


def apply(self, batch, now):
    while (TRAPS / "hang-in-agent").exists():
        time.sleep(0.1)
    if not self.replayed:
        trap("kill-in-recovery", signal.SIGKILL)
    real_apply(self, batch, now)


def admit(self, *arguments):
    if SABOTAGE == "guard":
        self._applied.clear()
    return real_admit(self, *arguments)


if __name__ == "__main__":
    FencedWriter.__init__, FencedWriter.fence, FencedWriter.commit = init, fence, commit
    Producer.write, LoadedPartition.apply, OffsetGuard.admit = write, apply, admit
    if os.environ.get("OLD_PROTOCOL"):
        connections.create_conn = connect
    if SABOTAGE == "fence":  # No successor aborts what a writer leaves open, so each waits for this.
        transactions.TRANSACTION_TIMEOUT_S = 8
    cluster.read_changelog = read_changelog
    main()
