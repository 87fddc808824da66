"""The real command line, with traps that kill or freeze the worker at exact moments.

A file in the folder $TRAPS arms the trap of that name. The first worker to get there takes the file, leaves
its process id in `sprung`, and signals itself. A `hang` trap holds for as long as its file is there.
$SABOTAGE removes a safeguard, to show that the harness notices. With $NO_TOPIC_IDS, the worker is told no
topic's id, as by a broker before Kafka 2.8.
"""

import asyncio
import os
import signal
import time
import uuid
from pathlib import Path

from densiflow.cli.main import main
from densiflow.models.stages.route import OffsetGuard
from densiflow.runtime.client import transactions
from densiflow.runtime.client.catalogue import NO_TOPIC_ID, Catalogue
from densiflow.runtime.client.group import Group
from densiflow.runtime.client.transactions import Writer
from densiflow.runtime.state.checkpoints import HEADER_KEY, LoadedPartition
from densiflow.runtime.state.cluster import KafkaCluster

TRAPS = Path(os.environ["TRAPS"])
SABOTAGE = os.environ.get("SABOTAGE")


def around(owner, name):
    """Replace a method with a function that is given the real one first."""

    def replace(function):
        real = getattr(owner, name)
        setattr(owner, name, lambda *arguments, **options: function(real, *arguments, **options))

    return replace


def trap(name, number):
    try:
        (TRAPS / name).unlink()
    except FileNotFoundError:
        return
    (TRAPS / "sprung").write_text(str(os.getpid()))
    signal.raise_signal(number)


def has_state(writes):
    return any(one.topic.endswith("-density-changelog") and one.keys[0] != HEADER_KEY for one in writes)


@around(transactions, "_initiate")
def initiate(real, producer, lease, timeout_s):
    held = type(lease)(lease.number, lease.held)
    trap("freeze-before-fence", signal.SIGSTOP)
    real(producer, held, timeout_s)


@around(Writer, "_write")
def write(real, self, producer, parts):
    writes = [one for part in parts for one in part.writes]
    self.has_state = has_state(writes)
    if self.has_state and any(one.topic.endswith(".density") for one in writes):
        trap("freeze-before-write", signal.SIGSTOP)
    real(self, producer, parts)
    if self.has_state:
        trap("kill-in-checkpoint", signal.SIGKILL)


@around(Writer, "_end")
def end(real, self, producer, confirmed):
    if self.has_state and confirmed:
        trap("freeze-before-commit", signal.SIGSTOP)
    real(self, producer, confirmed)


@around(KafkaCluster, "read")
async def read(real, *arguments):
    while (TRAPS / "hang-in-recovery").exists():
        await asyncio.sleep(0.1)
    return await real(*arguments)


@around(LoadedPartition, "apply")
def apply(real, self, batch, now):
    while (TRAPS / "hang-in-agent").exists():
        time.sleep(0.1)
    if batch.messages and batch.start < self._header.published:
        trap("kill-in-recovery", signal.SIGKILL)
    real(self, batch, now)


if os.environ.get("NO_TOPIC_IDS"):

    @around(Catalogue, "describe")
    async def describe(real, *arguments):
        return {name: topic._replace(id=NO_TOPIC_ID) for name, topic in (await real(*arguments)).items()}


if SABOTAGE == "guard":
    os.environ["DENSIFLOW_DUPLICATES"] = "keep"  # That check would catch a short redelivery in its place.

    @around(OffsetGuard, "admit")
    def admit(real, self, *arguments):
        self._applied.clear()
        return real(self, *arguments)


if SABOTAGE == "fence":
    # No successor aborts what a writer leaves open, so each waits for the timeout.
    os.environ["DENSIFLOW_KAFKA__TRANSACTION_TIMEOUT_MS"] = "10000"

    @around(Writer, "__init__")
    def name_at_random(real, self, connection, group, topics, purpose, **more):
        real(self, connection, group, topics, uuid.uuid4().hex, **more)

    @around(Group, "confirm")
    async def confirm(real, *arguments):
        return True


if __name__ == "__main__":
    main()
