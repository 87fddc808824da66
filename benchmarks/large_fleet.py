"""How workers share a large simulated fleet, and recover it: `python -m benchmarks.large_fleet`.

Workers with default settings count a backlog that fills every sub-window of every sensor. With `--recover`
they are then stopped, which checkpoints every sensor. Their successors count one more reading of each sensor
and are killed, and a third set must publish every sensor with exactly the readings sent.
"""

import argparse
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import numpy as np
import psutil
from confluent_kafka import OFFSET_END, Consumer, TopicPartition

from benchmarks.peers.fleet import Fleet
from benchmarks.peers.job import PARTITIONS, sensor_number, total_of
from densiflow.local.kafka import LocalKafka
from testkit.topics import create_topic
from testkit.workers import QUICK, Worker

APP, TOPIC = "large", "large.input"
BACKLOG_S, PATIENCE_S = 3960, 3600
LOOK_EVERY_S = 15
"""A look scrapes the metrics, which costs a worker some CPU for each sensor. Prometheus looks this often."""


def until(workers: list[Worker], condition) -> None:
    deadline = time.monotonic() + PATIENCE_S
    while not condition():
        assert time.monotonic() < deadline and all(w.running for w in workers), [w.log for w in workers]
        time.sleep(LOOK_EVERY_S)


def total(workers: list[Worker], metric: str) -> float:
    return sum(worker.metric(metric) for worker in workers)


@contextmanager
def running(broker: str, options: argparse.Namespace) -> Iterator[list[Worker]]:
    """Workers that have loaded their shares. Those still running at the end are killed."""
    settings = dict.fromkeys(QUICK) | {"partitions": options.partitions}
    with ExitStack() as stack:
        workers = [
            stack.enter_context(Worker(broker, APP, "--topic", TOPIC, **settings))
            for _ in range(options.workers)
        ]
        share = options.partitions // options.workers
        until(
            workers,
            lambda: all(
                w.metric("densiflow_ready") and w.metric("densiflow_partitions") >= share for w in workers
            ),
        )
        yield workers


def count(workers: list[Worker], fleet: Fleet, readings: int) -> None:
    """Send that many more, and wait until both stages have dealt with them."""
    fleet.send_until(fleet.sent + readings)
    fleet.flush()
    until(workers, lambda: total(workers, "densiflow_readings_total") >= readings)
    until(workers, lambda: total(workers, "densiflow_lag_records") == 0)


def cpu_s(workers: list[Worker]) -> np.ndarray:
    return np.array([sum(psutil.Process(worker.process.pid).cpu_times()[:2]) for worker in workers])


def peak_gb(workers: list[Worker]) -> float:
    """The sum of their largest resident sizes so far, from Linux's own record."""
    statuses = (Path(f"/proc/{worker.process.pid}/status").read_text() for worker in workers)
    return sum(int(status.split("VmHWM:")[1].split()[0]) for status in statuses) * 1024 / 1e9


def stop(workers: list[Worker]) -> None:
    began, peak = time.monotonic(), 0.0
    for worker in workers:
        worker.process.terminate()
    while alive := [worker for worker in workers if worker.running]:
        peak = max(peak, sum(psutil.Process(w.process.pid).memory_info().rss for w in alive) / 1e9)
        time.sleep(0.2)
    assert not any(worker.process.returncode for worker in workers), [worker.log for worker in workers]
    print(f"the stop, with its checkpoints: {time.monotonic() - began:.0f} s; peak {peak:.1f} GB")


def recover(broker: str, options: argparse.Namespace, fleet: Fleet) -> None:
    began = time.monotonic()
    with running(broker, options) as workers:
        print(f"after the stop: ready in {time.monotonic() - began:.0f} s; peak {peak_gb(workers):.1f} GB")
        count(workers, fleet, fleet.sensors)
    config = {"bootstrap.servers": broker, "group.id": "watch", "enable.auto.commit": False}
    with closing(Consumer(config)) as output:
        output.assign([TopicPartition(f"{APP}.density", n, OFFSET_END) for n in range(options.partitions)])
        began, seen = time.monotonic(), np.zeros(fleet.sensors, bool)

        def all_seen() -> bool:
            while messages := output.consume(10_000, 0.1):
                for message in messages:
                    if not message.error() and total_of(message.value()) == fleet.sent // fleet.sensors:
                        seen[sensor_number(message.key())] = True
            return bool(seen.all())

        with running(broker, options) as workers:
            ready_s = time.monotonic() - began
            until(workers, all_seen)
            print(
                f"after the kill: ready in {ready_s:.0f} s, every sensor published in "
                f"{time.monotonic() - began:.0f} s; peak {peak_gb(workers):.1f} GB"
            )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--sensors", type=int, default=300_000)
    add("--group", type=int, default=1000, help="sensors in a group")
    add("--interval", type=int, default=180, help="seconds between a sensor's readings")
    add("--workers", type=int, default=1)
    add("--partitions", type=int, default=12)
    add("--recover", action="store_true")
    options = parser.parse_args()
    with LocalKafka() as kafka:
        create_topic(kafka.address, TOPIC, PARTITIONS)
        history_s = BACKLOG_S + options.interval
        fleet = Fleet(kafka.address, TOPIC, options.sensors, options.interval, history_s, group=options.group)
        with running(kafka.address, options) as workers:
            began, before_s = time.monotonic(), cpu_s(workers)
            count(workers, fleet, BACKLOG_S // options.interval * options.sensors)
            used_s = cpu_s(workers) - before_s
            shares = ", ".join(f"{share:.0%}" for share in used_s / used_s.sum())
            print(
                f"{fleet.sent:,} readings in {time.monotonic() - began:.0f} s: "
                f"{used_s.sum() / fleet.sent * 1e6:.1f} µs each, in shares of "
                f"{shares}; peak {peak_gb(workers):.1f} GB"
            )
            if options.recover:
                stop(workers)
        if options.recover:
            recover(kafka.address, options, fleet)


if __name__ == "__main__":
    main()
