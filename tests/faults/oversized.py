"""Inputs built to exhaust a worker's memory. It must keep within its budget, count on, and start again.

python -m tests.faults.oversized
"""

import argparse
import json
import random
import time
from contextlib import closing

import psutil
from confluent_kafka import OFFSET_BEGINNING, Consumer, Producer, TopicPartition

from densiflow.kafka.topics import Topics
from densiflow.local.kafka import LocalKafka
from testkit.topics import create_topic, send
from testkit.workers import Worker, wait_for

_FIELDS = 5000


def one_off_names(scale):
    return (_json(sensor=f"uuid-{n}", value=1) for n in range(int(2_000_000 * scale)))


def long_names_in_groups_of_one(scale):
    return (_json(sensor=f"{n:x>240}", group=f"{n:y>240}", value=1) for n in range(int(2_000_000 * scale)))


def new_fields_in_every_message(scale):
    for n in range(int(200 * scale)):
        yield _json(sensor="wide", **{f"f{n}-{k}": k for k in range(_FIELDS)})


def tiny_bad_messages(scale):
    return (b"{" for _ in range(int(2_000_000 * scale)))


def large_bad_messages(scale):
    return (b"{" * 900_000 for _ in range(int(2000 * scale)))


def full_windows(scale):
    """The most that a sensor can take: many distinct levels in every sub-window, and a group of its own.

    A flood of names follows, while the windows are full.
    """
    generator, began = random.Random(1), time.time() - 3600
    samples = [[100 * level + round(generator.random(), 2) for level in range(40)] for _ in range(97)]
    for step in range(20):
        for n in range(int(85_000 * scale)):
            names = {"sensor": f"{n:x>240}", "group": f"{n:y>240}"}
            yield _json(**names, value=generator.choice(samples), time=began + 180 * step)
    yield from long_names_in_groups_of_one(scale / 4)


INPUTS = {
    make.__name__: make
    for make in (
        one_off_names, long_names_in_groups_of_one, new_fields_in_every_message, tiny_bad_messages,
        large_bad_messages, full_windows,
    )
}  # fmt: skip


def _json(**fields):
    return json.dumps(fields).encode()


def endure(broker, app, inputs, budget_mib, scale=1.0, patience_s=1800):
    """Gives the highest resident size in MiB, and how many readings were refused for want of room."""
    topic, peak_mib, sent = f"{app}_in", 0, 0
    create_topic(broker, topic, 1, max_message_bytes=8 << 20)
    # One batch of some kilobytes holds up to 500 MB.
    limits = {
        "batch.size": 500 << 20,
        "message.max.bytes": 10**9,
        "batch.num.messages": 5000,
        "linger.ms": 2000,
    }
    errors = []
    producer = Producer({"bootstrap.servers": broker, "compression.type": "zstd", **limits})
    defaults = dict.fromkeys(("refresh", "checkpoint", "group_timeout", "partitions"))
    value, real = ("*", "real/value") if "new_fields_in_every_message" in inputs else ("value", "real")

    def start():
        flags = ["--topic", topic, "--value", value, "--window", "1h", "--memory", f"{budget_mib}Mi"]
        return Worker(broker, app, *flags, **defaults)

    def count_on(worker):
        """A sensor that was there before the flood gets two more readings, and nothing is left waiting."""
        nonlocal sent
        send(broker, topic, [{"sensor": "real", "value": sent + n} for n in (0, 1)])
        sent += 2
        wait_for(lambda: within_budget(worker) and caught_up(worker), lambda: worker.log, patience_s)

    def within_budget(worker):
        nonlocal peak_mib
        assert worker.running, worker.log
        peak_mib = max(peak_mib, psutil.Process(worker.process.pid).memory_info().rss >> 20)
        assert peak_mib < budget_mib, f"the worker took {peak_mib} MiB"
        return True

    with closing(_Totals(broker, app)) as totals:

        def caught_up(worker):
            return totals.of(real) == sent and not worker.metric("densiflow_lag_records")

        with start() as worker:
            count_on(worker.ready())
            for name in inputs:
                for number, message in enumerate(INPUTS[name](scale), 1):
                    producer.produce(
                        topic, message, on_delivery=lambda error, _: error and errors.append(error)
                    )
                    if number % (500 if len(message) > 10_000 else 20_000) == 0:
                        assert producer.flush(120) == 0 and within_budget(worker)
                assert producer.flush(120) == 0 and not errors, errors[:1]
                count_on(worker)
            refused = worker.metric("densiflow_rejected_total", reason="too_many_sensors")
        with start() as worker:
            count_on(worker)
    return peak_mib, refused


class _Totals:
    """Follows the densities, which are too many to read again and again."""

    def __init__(self, broker, app):
        self._consumer = Consumer(
            {"bootstrap.servers": broker, "group.id": "tests", "enable.auto.commit": False}
        )
        self._topics, self._totals = Topics(app), {}

    def of(self, sensor):
        if not self._consumer.assignment():
            place = self._topics.output("density"), self._topics.partition_of(sensor), OFFSET_BEGINNING
            self._consumer.assign([TopicPartition(*place)])
        for message in self._consumer.consume(100_000, 0.05):
            if message.key() == sensor.encode():
                self._totals[sensor] = json.loads(message.value())["total"]
        return self._totals.get(sensor)

    def close(self):
        self._consumer.close()


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("inputs", nargs="*", default=list(INPUTS), help=", ".join(INPUTS))
    parser.add_argument("--memory", type=int, default=4096, metavar="MIB")
    parser.add_argument("--scale", type=float, default=1.0)
    options = parser.parse_args()
    for name in options.inputs:
        with LocalKafka() as kafka:
            began = time.monotonic()
            peak_mib, refused = endure(kafka.address, "oversized", [name], options.memory, options.scale)
            print(
                f"{name}: {peak_mib} MiB, {refused:.0f} refused, {time.monotonic() - began:.0f} s", flush=True
            )


if __name__ == "__main__":
    main()
