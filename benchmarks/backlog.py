"""A week's simulated backlog on 12 partitions, keyed and unkeyed: `python -m benchmarks.backlog`.

Workers have default settings. Their CPU is counted from when their ports answer until their lag is 0.
The run fails unless history and alerts are those of `replay`.
"""

import argparse
import statistics
import sys
import time
from contextlib import ExitStack
from itertools import product

import psutil

from densiflow.local.kafka import LocalKafka
from testkit import backlog
from testkit.workers import QUICK, Worker, wait_for

_DEFAULTS = dict.fromkeys(QUICK)


def drain(broker, app, topic, workers, readings, expected):
    """CPU seconds, and the sum of the workers' peak resident bytes."""
    with ExitStack() as stack:
        fleet = [
            stack.enter_context(Worker(broker, app, "--topic", topic, **_DEFAULTS)) for _ in range(workers)
        ]
        processes, peaks = [psutil.Process(worker.process.pid) for worker in fleet], [0] * workers

        def cpu_s():
            return sum(sum(process.cpu_times()[:2]) for process in processes)

        def total(metric):
            return sum(worker.metric(f"densiflow_{metric}") for worker in fleet)

        def is_drained():
            time.sleep(0.5)
            peaks[:] = [max(peak, one.memory_info().rss) for peak, one in zip(peaks, processes, strict=True)]
            return total("readings_total") >= readings and not total("lag_records")

        wait_for(lambda: all(worker.get("/healthz")[0] for worker in fleet), timeout_s=300)
        before_s = cpu_s()
        wait_for(is_drained, lambda: f"the backlog:\n{fleet[0].log}", timeout_s=900)
        spent_s = cpu_s() - before_s
        for _ in range(6):
            if not (wrong := backlog.differences(broker, app, expected)):
                return spent_s, sum(peaks)
            time.sleep(5)
    sys.exit(f"{app}: {len(wrong)} differences from replay, such as {sorted(wrong, key=str)[:10]}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sensors", type=int, default=300)
    parser.add_argument("--days", type=int, default=7)
    parser.add_argument("--workers", type=int, nargs="+", default=[1, 3])
    parser.add_argument("--runs", type=int, default=3)
    options = parser.parse_args()
    expected = backlog.expected_of(frame := backlog.simulate(options.sensors, options.days))
    print(f"{len(frame)} readings give {len(expected)} windows and alerts")
    with LocalKafka() as kafka:
        for topic in ("keyed", "unkeyed"):
            backlog.write(kafka.address, topic, frame, topic == "keyed")
        for workers in options.workers:
            found = {"keyed": [], "unkeyed": []}
            for run, topic in product(range(options.runs), found):
                app = f"{topic}-{workers}-{run}"
                found[topic].append(drain(kafka.address, app, topic, workers, len(frame), expected))
            (cpu_s, size), (own_s, own) = (
                map(statistics.median, zip(*runs, strict=True)) for runs in found.values()
            )
            print(
                f"{workers} workers: keyed {cpu_s:.1f} s and {size / 2**20:.0f} MiB; "
                f"unkeyed {own_s / cpu_s:.2f} times the CPU and {own / size:.2f} times the memory",
                flush=True,
            )


if __name__ == "__main__":
    main()
