"""Seeded faults against real workers on real Kafka, then a check that every reading counted exactly once.

python -m tests.faults.harness --faults 100 --readings 1000000
python -m tests.faults.harness --nodes 3 --faults 300 --readings 3000000
"""

import argparse
import json
import random
import signal
import statistics
import tempfile
import time
from collections import Counter, defaultdict
from contextlib import ExitStack, suppress
from datetime import datetime
from functools import partial
from itertools import pairwise, zip_longest
from pathlib import Path

import pytest
from confluent_kafka import KafkaException

from densiflow.kafka.topics import RECORD_BYTES, Topics
from densiflow.local.kafka import LocalKafka
from testkit.topics import configure_topic, create_topic, newest, read_all, records, wait_for_totals
from testkit.workers import wait_for
from tests.faults.cluster_faults import CLUSTER_FAULTS, LOSSY, ClusterFaults, RelayedCluster
from tests.faults.feeder import FLEETING, WINDOW_S, Feeder
from tests.support.brokers import quota
from tests.support.forks import ForkedWorker
from tests.support.replay import replay, without_status

APP = "faults"
TOPICS = ["faults.three", "faults.five"]
WINDOW = ["--window", f"{WINDOW_S}s", "--sub-windows", "10"]
CHANGELOG = f"{APP}-density-changelog"
GROUP_TIMEOUT_S = 3
PARTITIONS = 3
QUOTA_BYTES = 2000


class Fleet:
    """The faults. Each leaves at least one worker running."""

    def __init__(self, kafka, feeder, traps, seed, sabotage, stack):
        self.workers = []
        self._kafka, self._feeder, self._traps, self._stack = kafka, feeder, traps, stack
        self._random, self._has_tombstones = random.Random(seed), False
        self._env = {"TRAPS": str(traps), "SABOTAGE": sabotage or ""}

    def start(self):
        flags = [*WINDOW, "--topic", TOPICS[0], "--topic", TOPICS[1], "--topic", LOSSY]
        address = getattr(self._kafka, "for_workers", self._kafka.address)
        # The brokers' faults hold the feeder up, which must not get a lasting sensor forgotten.
        retention = "150s" if isinstance(self._kafka, RelayedCluster) else "60s"
        settings = {"partitions": PARTITIONS, "group_timeout": GROUP_TIMEOUT_S, "retention": retention}
        worker = ForkedWorker(address, APP, *flags, module="tests.faults.launch", env=self._env, **settings)
        self.workers.append(self._stack.enter_context(worker))
        return worker

    def settle(self):
        for worker in self.workers:
            worker.ready()
        time.sleep(self._random.uniform(0, 1.5))

    def kill(self):
        self._take_one().kill()
        self.start()

    def kill_all(self):
        self.switch_off()
        self.start()

    def switch_off(self):
        while self.workers:
            self.workers.pop().kill()

    def terminate(self):
        worker = self._take_one()
        assert worker.stop() == 0, worker.log
        self.start()

    def scale_out(self):
        """To three workers, and if there are three already, replace one."""
        if len(self.workers) == 3:
            self._take_one().kill()
        while len(self.workers) < 3:
            self.start()

    def scale_in(self):
        self._at_least_two()
        while len(self.workers) > 1:
            worker = self._take_one()
            assert worker.stop() == 0, worker.log

    def kill_in_checkpoint(self):
        self.workers.remove(self._spring("kill-in-checkpoint"))
        self.start()

    def kill_in_recovery(self):
        def crash_until_sprung():
            # There is nothing to apply again if the crash came just after a checkpoint.
            if not (self._traps / "sprung").exists() and self.workers[0].get("/readyz")[0] == 200:
                time.sleep(1)
                self.kill_all()

        self.workers.remove(self._spring("kill-in-recovery", crash_until_sprung))
        self.start()

    def freeze(self):
        self._at_least_two()
        worker = self._random.choice(self.workers)
        worker.process.send_signal(signal.SIGSTOP)
        self._thaw_later(worker)

    def freeze_before_write(self):
        self._at_least_two()
        self._thaw_later(self._spring("freeze-before-write"))

    def freeze_before_commit(self):
        """After the group has confirmed it as the owner, with its records written."""
        self._at_least_two()
        self._thaw_later(self._spring("freeze-before-commit"))

    def freeze_before_fence(self):
        """Just before it takes a transactional id: the sleeper then shuts out the rightful owner."""
        self._at_least_two()
        self._take_one().kill()
        self.start()
        self._thaw_later(self._spring("freeze-before-fence"))

    def restart_broker(self):
        # A clean stop: one node that crashes may lose acknowledged writes, which no client can make good.
        with self._feeder.between_transactions:
            self._kafka.stop()
            time.sleep(self._random.uniform(0, 2 * GROUP_TIMEOUT_S))
            self._kafka.start()

    def refuse_changelog_writes(self):
        def refusals():
            return sum(worker.log.count("too large") for worker in self.workers)

        def limited_to(size):
            with suppress(KafkaException):  # A broker may be rejoining.
                configure_topic(self._kafka.address, CHANGELOG, max_message_bytes=size)
                return True

        before = refusals()
        wait_for(partial(limited_to, self._random.choice([120, 400])), "the lower limit")
        wait_for(lambda: refusals() > before, "a refused write")
        wait_for(partial(limited_to, RECORD_BYTES), "the usual limit")

    def throttle_writes(self):
        self._throttle("producer_byte_rate")

    def throttle_reads(self):
        self._throttle("consumer_byte_rate")

    def recover_from_compacted_changelog(self):
        def compacted_with_tombstones():
            messages = [m for m in read_all(self._kafka.address, CHANGELOG) if b"fleeting" in m.key()]
            # The values before the tombstones can only have gone by compaction.
            return messages and all(message.value() is None for message in messages)

        def are_forgotten():
            time.sleep(3)  # A look reads two whole topics.
            return forgotten(self._kafka.address)

        self._has_tombstones = self._has_tombstones or wait_for(
            are_forgotten, "the fleeting sensors to be forgotten", timeout_s=240
        )
        wait_for(compacted_with_tombstones, "compaction", timeout_s=240)
        self.kill_all()

    def _throttle(self, rate):
        """To less than the workers need. One of them is replaced meanwhile."""

        def throttled_s():
            return sum(worker.metric("densiflow_throttled_seconds_total") for worker in self.workers)

        with quota(self._kafka.address.split(",")[0], APP, rate, QUOTA_BYTES):
            self.kill()
            before_s = throttled_s()
            wait_for(lambda: throttled_s() > before_s + 2, "the quota to bite", timeout_s=120)

    def _take_one(self):
        return self.workers.pop(self._random.randrange(len(self.workers)))

    def _at_least_two(self):
        if len(self.workers) < 2:
            self.start()
            self.settle()

    def _spring(self, trap, meanwhile=lambda: None):
        sprung = self._traps / "sprung"
        sprung.unlink(missing_ok=True)
        (self._traps / trap).touch()

        def victim():
            meanwhile()
            return sprung.exists() and sprung.read_text()

        pid = int(wait_for(victim, trap))
        return next(worker for worker in self.workers if worker.process.pid == pid)

    def _thaw_later(self, worker):
        """Once the others have taken its partitions over and checkpointed them."""
        time.sleep(GROUP_TIMEOUT_S + 1)
        others = [other for other in self.workers if other is not worker]
        wait_for(
            lambda: sum(other.ready().metric("densiflow_partitions") for other in others) >= PARTITIONS,
            "the takeover",
        )
        time.sleep(2.5)
        worker.process.send_signal(signal.SIGCONT)
        time.sleep(1)


# The last waits for sensors to be forgotten, so a run leaves it until late.
FAULTS = [
    "kill", "terminate", "scale_out", "scale_in", "kill_in_checkpoint", "kill_in_recovery", "freeze",
    "freeze_before_write", "freeze_before_commit", "freeze_before_fence", "restart_broker",
    "refuse_changelog_writes", "throttle_writes", "throttle_reads", "recover_from_compacted_changelog",
]  # fmt: skip


def schedule(count, seed, nodes=1):
    """Seeded shuffles of every kind. The workers' faults fall between the brokers', as those mend."""
    of_workers = [fault for fault in FAULTS[:-1] if nodes == 1 or fault != "restart_broker"]
    faults, generator = [], random.Random(seed)
    while len(faults) < count:
        of_brokers = generator.sample(CLUSTER_FAULTS, len(CLUSTER_FAULTS)) if nodes > 1 else []
        turns = zip_longest(of_brokers, [*generator.sample(of_workers, len(of_workers)), FAULTS[-1]])
        faults += [fault for turn in turns for fault in turn if fault]
    return faults[:count]


def run(faults, readings, seed, sabotage=None, patience_s=240, nodes=1, short_timeouts=False):
    """Raises AssertionError on any lost, repeated or outdated result. Returns the number of readings."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        kafka = stack.enter_context(LocalKafka() if nodes == 1 else RelayedCluster(nodes, short_timeouts))
        broker = kafka.address
        for topic, partitions in zip(TOPICS, (3, 5), strict=True):
            create_topic(broker, topic, partitions)
        feeder = Feeder(broker, TOPICS, seed, steps_per_s=30)
        fleet = Fleet(kafka, feeder, folder, seed, sabotage, stack)
        brokers = nodes > 1 and ClusterFaults(kafka, fleet, feeder, Topics(APP, PARTITIONS), TOPICS[0], seed)
        if brokers:
            stack.callback(brokers.close)
        fleet.start().ready()
        configure_for_checks(broker)
        feeder.start()
        stack.callback(feeder.finish, 0)
        try:
            inflict(faults, fleet, brokers, feeder)
        finally:
            check_order(broker)  # An outdated write is named first, since it can lead to any other failure.
        feeder.finish(at_least=readings)

        # The last results must come from stored state alone.
        fleet.switch_off()
        feeder.feed(1)
        feeder.flush()
        # A long replay beside a running worker would leave it time to find every sensor silent.
        replayed = replay(feeder.ordered, folder, *WINDOW)
        fleet.start()
        try:
            check(broker, feeder, replayed, brokers.probes.totals if brokers else {}, folder, patience_s)
        finally:
            fleet.workers[0].ready()  # If it has exited, that is why results are missing.
        if FAULTS[-1] in faults:
            assert forgotten(broker), "a forgotten sensor is back"
        return feeder.totals.total()


def configure_for_checks(broker):
    """Changelogs are compacted soon, and outputs keep every record."""
    for stage in ("density", "similarity"):
        configure_topic(broker, f"{APP}-{stage}-changelog", segment_ms=2000, min_cleanable_dirty_ratio=0.01)
        configure_topic(broker, f"{APP}.{stage}", cleanup_policy="delete")


def inflict(faults, fleet, brokers, feeder):
    pauses_s, began = defaultdict(list), time.monotonic()
    for number, fault in enumerate(faults, 1):
        if fault in CLUSTER_FAULTS or (brokers and fault.startswith("throttle")):  # A quota is set on node 1.
            brokers.await_whole()
        fleet.settle()
        state = f"{len(fleet.workers)} workers, {feeder.totals.total()} readings"
        print(f"fault {number} at {time.monotonic() - began:.0f} s: {fault}, {state}", flush=True)
        if fault in CLUSTER_FAULTS:
            pause_s = getattr(brokers, fault)()
            print(f"  counting again after {pause_s:.1f} s", flush=True)
            pauses_s[fault].append(pause_s)
        else:
            getattr(fleet, fault)()
    if brokers:
        brokers.await_whole()
    fleet.settle()
    for fault, seconds in sorted(pauses_s.items()):
        print(
            f"{fault}, {len(seconds)} times: counting again after a median of "
            f"{statistics.median(seconds):.1f} s, and at most {max(seconds):.1f} s"
        )


def forgotten(broker):
    outputs = [newest(broker, f"{APP}.{output}") for output in ("density", "similarity")]
    return all(last[sensor] is None for last in outputs for sensor in FLEETING)


def check(broker, feeder, replayed, probes, folder, patience_s):
    snapshots = wait_for_totals(broker, APP, feeder.totals, patience_s)
    densities, similarities = replayed
    for sensor, expected in densities.items():
        assert without_status(snapshots[sensor]) == without_status(expected), f"{sensor} differs from replay"

    def first_difference():
        last = newest(broker, f"{APP}.similarity")
        pairs = ((expected, last.get(sensor)) for sensor, expected in similarities.items())
        return next((f"{expected}, not {found}" for expected, found in pairs if expected != found), None)

    wait_for(lambda: not first_difference(), lambda: f"the similarity {first_difference()}", patience_s)

    totals = check_order(broker)
    miscounted = {name: totals[name] for name, total in probes.items() if totals[name][-1] != total}
    assert not miscounted, f"probes, which may be forgotten by now, were miscounted: {miscounted}"

    check_history(broker, feeder, patience_s)
    check_alerts(broker, folder, densities.keys(), patience_s)
    states = defaultdict(lambda: ["resolved"])
    for alert in records(broker, f"{APP}.alerts"):
        states[alert["sensor"], alert["kind"]].append(alert["state"])
    repeated = [alert for alert, seen in states.items() if any(a == b for a, b in pairwise(seen))]
    assert not repeated, f"alerts fired or resolved twice: {repeated}"

    reasons = Counter(record["reason"] for record in records(broker, f"{APP}.rejected"))
    assert list(reasons.values()) == [feeder.unreadable], f"rejected {reasons}, expected {feeder.unreadable}"
    print(
        f"{sum(map(len, states.values())) - len(states)} alerts, {feeder.unreadable} rejections, none twice"
    )


def check_order(broker):
    """No sensor's total ever falls. Gives each one's totals."""
    totals = defaultdict(list)
    for record in records(broker, f"{APP}.density"):
        totals[record["sensor"]].append(record["total"])
    outdated = [sensor for sensor, seen in totals.items() if seen != sorted(seen)]
    assert not outdated, f"an outdated snapshot followed a newer one for {outdated}"
    return totals


def check_history(broker, feeder, patience_s):
    """Each window that has ended has exactly its readings, whichever partitions they came by."""
    filling = max(start for _, start in feeder.windows)
    expected = {
        key: (len(values), pytest.approx(statistics.fmean(values)))
        for key, values in feeder.windows.items()
        if key[1] < filling
    }

    def wrong():
        last = {
            (one["sensor"], datetime.fromisoformat(one["window_start"]).timestamp()): (
                one["count"],
                one["mean"],
            )
            for one in records(broker, f"{APP}.history")
        }
        return {key: last.get(key) for key, figures in expected.items() if last.get(key) != figures}

    wait_for(lambda: not wrong(), lambda: f"history with all readings, not {wrong()}", patience_s)
    print(f"{len(expected)} windows of history, all exact")


def check_alerts(broker, folder, sensors, patience_s):
    """Silence is left out: a worker judges it by the wall clock, and `replay` by event time."""

    def events(alerts):
        chosen = (alert for alert in alerts if alert["sensor"] in sensors and alert["kind"] != "silent")
        return sorted((alert["sensor"], alert["kind"], alert["time"], alert["state"]) for alert in chosen)

    def published():
        return events(records(broker, f"{APP}.alerts"))

    expected = events(map(json.loads, (folder / "out" / "alerts.jsonl").read_text().splitlines()))
    wait_for(lambda: published() == expected, lambda: f"the alerts {expected}, not {published()}", patience_s)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--faults", type=int, default=100)
    parser.add_argument("--readings", type=int, default=1_000_000, help="at least this many")
    parser.add_argument("--nodes", type=int, choices=[1, 3], default=1, help="with 3, brokers fail too")
    parser.add_argument("--only", nargs="+", choices=FAULTS + CLUSTER_FAULTS, help="these faults, in order")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--without", choices=["guard", "fence"], help="remove a safeguard: the run must fail")
    options = parser.parse_args()
    faults = options.only or schedule(options.faults, options.seed, options.nodes)
    began = time.monotonic()
    readings = run(faults, options.readings, options.seed, options.without, nodes=options.nodes)
    minutes = (time.monotonic() - began) / 60
    print(f"exact after {len(faults)} faults and {readings} readings, in {minutes:.0f} minutes")


if __name__ == "__main__":
    main()
