"""Faults of several brokers. Each returns how long counting paused, and may leave the cluster mending."""

import random
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

from confluent_kafka import ElectionType, KafkaException

from densiflow.kafka.topics import Topics
from densiflow.local.cluster import LocalCluster
from testkit.topics import admin_client, create_topic, read_all
from testkit.workers import wait_for
from tests.faults.probes import Probes
from tests.faults.relay import Relay
from tests.support.brokers import coordinator, lose_tail, open_transaction, reassign

CLUSTER_FAULTS = [
    "kill_leader", "hang_leader", "kill_group_coordinator", "hang_group_coordinator",
    "kill_transaction_coordinator", "hang_transaction_coordinator", "isolate_broker", "rolling_restart",
    "reassign", "cut_off_one_broker", "cut_off_all_brokers", "move_brokers", "truncate_source",
    "leave_transaction_open",
]  # fmt: skip
_SHORT_TIMEOUTS = {
    "broker.session.timeout.ms": 3000,
    # A broker waits this long for one that hangs, even after the cluster has dropped it.
    "request.timeout.ms": 5000,
    "controller.socket.timeout.ms": 5000,
}
_DEFAULT_TIMEOUTS = {
    "broker.session.timeout.ms": 9000,
    "broker.heartbeat.interval.ms": 2000,
    "request.timeout.ms": 30_000,
    "controller.socket.timeout.ms": 30_000,
}
LOSSY = "faults.lossy"
"""A source with one replica, so that it can lose its tail."""


class RelayedCluster(LocalCluster):
    """Workers reach each broker through a relay, at `for_workers`, and so do the nodes each controller."""

    def __init__(self, nodes, short_timeouts):
        self._quorum = {number: Relay() for number in range(1, nodes + 1)}
        voters = ",".join(f"{number}@{relay.address}" for number, relay in self._quorum.items())
        timeouts = _SHORT_TIMEOUTS if short_timeouts else _DEFAULT_TIMEOUTS
        self.isolation_s = timeouts["broker.session.timeout.ms"] / 1000 + 15
        properties = timeouts | {"controller.quorum.voters": voters}
        super().__init__(nodes, listeners={"WORKERS": "PLAINTEXT"}, properties=properties)
        self.relays = [Relay(node.addresses["WORKERS"]) for node in self.nodes]
        for number, (node, relay) in enumerate(zip(self.nodes, self.relays, strict=True), 1):
            self._quorum[number].target = self.controllers[number]
            node.advertised |= {"WORKERS": relay.address, "CONTROLLER": self._quorum[number].address}
        self._spare = [Relay(node.addresses["WORKERS"]) for node in self.nodes]
        for relay in self._spare:
            relay.refuse(True)
        self.for_workers = ",".join(relay.address for relay in [*self.relays, *self._spare])

    def move(self, restart):
        """Every address that the workers know goes dead, and each broker comes back at its other one."""
        for relay in self.relays:
            relay.refuse(True)
        self.relays, self._spare = self._spare, self.relays
        for node, relay in zip(self.nodes, self.relays, strict=True):
            node.advertised |= {"WORKERS": relay.address}
            restart(node)
        for relay in self.relays:
            relay.refuse(False)

    def isolate(self, node):
        """From the others' controllers, and they from its. It goes on as leader and coordinator, deposed."""
        number = self.nodes.index(node) + 1
        for other, relay in self._quorum.items():
            relay.cut(".*" if other == number else rf"(raft-client-)?{number}")

    def rejoin(self):
        for relay in self._quorum.values():
            relay.mend()

    def close(self):
        for relay in [*self.relays, *self._spare, *self._quorum.values()]:
            relay.close()
        super().close()


class ClusterFaults:
    """Call `await_whole` before each fault. Those of the workers need not wait for it."""

    def __init__(self, cluster, fleet, feeder, topics: Topics, source, seed):
        self.probes = Probes(topics)
        self._cluster, self._fleet, self._feeder, self._topics = cluster, fleet, feeder, topics
        self._source, self._random = source, random.Random(seed)
        self._background = ThreadPoolExecutor(1)
        self._mending = self._background.submit(lambda: None)
        create_topic(cluster.address, LOSSY, 1, replicas=[[1]], min_insync_replicas=1)

    def await_whole(self):
        self._mending.result()

    def close(self):
        self._background.shutdown()

    def kill_leader(self):
        return self._kill(self._leader())

    def hang_leader(self):
        return self._hang(self._leader())

    def kill_group_coordinator(self):
        return self._kill(self._coordinator(of_transactions=False))

    def hang_group_coordinator(self):
        return self._hang(self._coordinator(of_transactions=False))

    def kill_transaction_coordinator(self):
        return self._kill(self._coordinator(of_transactions=True))

    def hang_transaction_coordinator(self):
        return self._hang(self._coordinator(of_transactions=True))

    def isolate_broker(self):
        """The workers can still reach it, and it tells them that nothing has changed.

        librdkafka keeps asking the broker that it used last, so they may wait until it is back.
        """

        def isolate():
            self._cluster.isolate(node)
            rejoining.start()

        node = self._coordinator(of_transactions=False)
        rejoining = threading.Timer(self._cluster.isolation_s, self._cluster.rejoin)
        return self._without(node, isolate, rejoining.join)

    def rolling_restart(self):
        return max(self._without(node, node.stop, node.start) for node in self._cluster.nodes)

    def reassign(self):
        """Every partition gives up its leader's replica, and then takes it back as a follower."""
        address, before = self._cluster.nodes[0].address, self._partitions(self._cluster.address)
        others = {tp: [node for node in p.replicas if node != p.leader] for tp, p in before.items()}
        for wanted in (others, {tp: [*others[tp], before[tp].leader] for tp in before}):
            reassign(address, wanted)
            wait_for(lambda w=wanted: all(p.replicas == w[tp] for tp, p in self._partitions(address).items()))
        return self._count_probes(self._cluster.address)

    def cut_off_one_broker(self):
        return self._cut([self._random.choice(self._cluster.relays)])

    def cut_off_all_brokers(self):
        return self._cut(self._cluster.relays)

    def move_brokers(self):
        def restart(node):
            with self._feeder.between_transactions:
                node.stop()
                self._mend(node.start)

        self._cluster.move(restart)
        return self._count_probes(self._cluster.address)

    def truncate_source(self):
        """Readings that were counted vanish, and others take their offsets."""
        broker, node = self._cluster.address, self._cluster.nodes[0]
        kept = len(read_all(broker, LOSSY))
        self.probes.count(broker, LOSSY, [0] * 7)
        with self._feeder.between_transactions:
            lose_tail(node, LOSSY, kept)
            wait_for(lambda: self._partitions(broker, LOSSY)[LOSSY, 0].leader == 1, "the source's leader")
        self._mending = self._background.submit(self._mend, lambda: None)
        assert len(read_all(broker, LOSSY)) == kept
        return self.probes.count(broker, LOSSY, [0] * self._random.choice([2, 14]))

    def leave_transaction_open(self):
        with open_transaction(self._cluster.address, self._topics.changelog("density")):
            self._fleet.kill_all()
            (worker,) = self._fleet.workers
            wait_for(lambda: "has an open transaction" in worker.get("/readyz")[1], "the wait", 120)
        return self._count_probes(self._cluster.address)

    def _kill(self, node):
        return self._without(node, node.kill, node.start)

    def _hang(self, node):
        return self._without(node, *(partial(node.send_signal, s) for s in (signal.SIGSTOP, signal.SIGCONT)))

    def _without(self, node, leave, come_back):
        """The pause is measured from when every partition has a leader again, with the broker still away."""
        gone = (self._cluster.nodes.index(node) + 1, -1)
        rest = ",".join(other.address for other in self._cluster.nodes if other is not node)
        self.await_whole()
        with self._feeder.between_transactions:
            leave()
            try:
                wait_for(
                    lambda: all(p.leader not in gone for p in self._partitions(rest).values()), "new leaders"
                )
                return self._count_probes(rest)
            finally:
                self._mending = self._background.submit(self._mend, come_back)

    def _cut(self, relays):
        for relay in relays:
            relay.cut()
        workers = self._fleet.workers
        wait_for(lambda: any(worker.get("/readyz")[0] == 503 for worker in workers), "a worker to say so")
        for relay in relays:
            relay.mend()
        return self._count_probes(self._cluster.address)

    def _count_probes(self, broker):
        numbers = [number for _, number in self._partitions(broker, self._source)]
        return self.probes.count(broker, self._source, numbers)

    def _leader(self):
        leaders = [partition.leader for partition in self._partitions(self._cluster.address).values()]
        return self._cluster.nodes[self._random.choice(leaders) - 1]

    def _coordinator(self, of_transactions):
        name = f"{self._topics.app}-output-0" if of_transactions else self._topics.app
        address = self._cluster.nodes[0].address
        number = wait_for(lambda: max(0, coordinator(address, name, of_transactions=of_transactions)))
        return self._cluster.nodes[number - 1]

    def _partitions(self, broker, only=None):
        topics = admin_client(broker).list_topics(only, timeout=60).topics
        names = [only] if only else topics.keys() - {LOSSY}
        return {(name, number): p for name in names for number, p in topics[name].partitions.items()}

    def _mend(self, come_back):
        """Until every broker says that every replica is in sync. Then leadership is spread again."""

        def in_sync(node):
            return all(len(p.isrs) == len(p.replicas) for p in self._partitions(node.address).values())

        come_back()
        wait_for(lambda: all(map(in_sync, self._cluster.nodes)), "every replica to be in sync", 120)
        admin = admin_client(self._cluster.address)
        with suppress(KafkaException):
            admin.elect_leaders(ElectionType.PREFERRED).result(30)
