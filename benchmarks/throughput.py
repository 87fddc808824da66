"""densiflow beside its peers, on real Kafka and simulated sensors: `python -m benchmarks.throughput`.

Every peer keeps a sliding distribution for each sensor, in state backed by a changelog, and publishes it once
a sub-window; Flink's state is backed by checkpoints in a folder. densiflow runs with its defaults, so it also
compares the sensors and judges alerts. The peer `alone` is densiflow with neither, and only drains. Those
two, Kafka Streams and Flink count exactly once, and the others at least once. The bare loop only decodes.
benchmarks/peers/harness.py says what is measured. Kafka Streams and Flink need Maven and JDK 17.

The warm-up fills every window, which makes snapshots dearer for all.
A quick comparison: --scenarios drain --peers densiflow bare --repeats 1 --warm-up 1000
"""

import argparse
import dataclasses
import functools
import logging
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks.peers import report
from benchmarks.peers.harness import Cluster, measure
from benchmarks.peers.job import PARTITIONS, Job
from benchmarks.peers.launch import PEERS, Peer
from benchmarks.peers.window import SUB_WINDOWS
from densiflow.local.kafka import LocalKafka

_SHORT_WARM_UP_ROWS = 20


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add, scenarios = parser.add_argument, ["drain", "steady", "workers", "fleet"]
    add("--peers", nargs="+", choices=PEERS, default=list(PEERS))
    add("--scenarios", nargs="+", choices=scenarios, default=scenarios)
    add("--repeats", type=int, help="runs of each (default: 3 where a ratio depends on it, else 1)")
    for flag, default, text in [
        ("--sensors", 1000, "sensors"),
        ("--warm-up", 10_000, "readings a sensor before a backlog is measured"),
        ("--readings", 2000, "measured readings a sensor, when draining"),
        ("--fleet", 10_000, "sensors in the large fleet"),
        ("--fleet-readings", 1000, "measured readings a sensor in the large fleet"),
        ("--window", 10_000, "readings a sensor in an hour's window"),
        ("--rate", 20_000, "steady readings a second, sent for one sub-window"),
    ]:
        add(flag, type=int, default=default, metavar="N", help=f"{text} (default: {default})")
    add("--broker", metavar="HOST:PORT", help="an existing broker (default: start a local one)")
    add("--broker-logs", type=Path, metavar="DIR", help="that broker's log.dirs, to count bytes written")
    add("--out", type=Path, default=Path("out"), metavar="DIR", help="for throughput.md and throughput.svg")
    arguments = parser.parse_args()
    if min(arguments.sensors, arguments.fleet) < PARTITIONS or arguments.window < 2 * SUB_WINDOWS:
        parser.error(f"it takes at least {PARTITIONS} sensors and a window of {2 * SUB_WINDOWS} readings")
    return arguments


def plan(arguments: argparse.Namespace) -> Iterator[tuple[str, str, Job, int]]:
    """Scenario, peer, job and number of runs. Equal jobs are one object, which holds their encoded input."""
    cadence, shared = arguments.window // SUB_WINDOWS, functools.cache(lambda job: job)
    drain = Job(arguments.sensors, arguments.warm_up, arguments.readings, cadence)
    fleet = Job(arguments.fleet, _SHORT_WARM_UP_ROWS, arguments.fleet_readings, cadence)
    ours = [peer for peer in arguments.peers if peer == "densiflow"]
    others = [peer for peer in arguments.peers if peer != "alone"]
    for scenario, peers, job, repeated in [
        ("drain", arguments.peers, drain, PEERS),
        ("workers", ours, drain, ours),
        ("steady", others, dataclasses.replace(drain, rows=cadence, rate=arguments.rate), []),
        ("fleet", others, fleet, ours),
        ("fleet-base", ours, dataclasses.replace(fleet, sensors=arguments.sensors), ours),
    ]:
        if scenario.removesuffix("-base") in arguments.scenarios:
            for peer in peers:
                runs = arguments.repeats or (3 if peer in repeated else 1)
                yield scenario, peer, shared(fit(job, PEERS[peer])), runs


def fit(job: Job, peer: Peer) -> Job:
    """Shorten the job for a slow peer. One that spans a sub-window is cut to whole sub-windows."""
    most_rows = max(2, peer.most_readings // job.sensors)
    rows = min(job.rows, most_rows)
    return dataclasses.replace(
        job,
        warm_up_rows=max(1, min(job.warm_up_rows, most_rows // 8)),
        rows=rows - rows % job.cadence or rows,
    )


@contextmanager
def cluster_of(arguments: argparse.Namespace) -> Iterator[Cluster]:
    if arguments.broker:
        yield Cluster(arguments.broker, arguments.broker_logs)
    else:
        with LocalKafka() as kafka:
            yield Cluster(kafka.address, kafka.data_dir / "topics")


def main() -> None:
    arguments = parse_arguments()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    logging.getLogger("aiokafka").setLevel(logging.CRITICAL)
    planned = list(plan(arguments))
    results = {(scenario, peer): report.Series(job, []) for scenario, peer, job, _ in planned}
    arguments.out.mkdir(parents=True, exist_ok=True)
    with cluster_of(arguments) as cluster:
        # Repeats go round the whole plan, so that a slow minute of the machine falls on no single peer.
        for repeat in range(max(runs for *_, runs in planned)):
            for scenario, peer, job, runs in planned:
                if repeat < runs:
                    result = measure(PEERS[peer], job, cluster, workers=2 if scenario == "workers" else 1)
                    results[scenario, peer].runs.append(result)
                    print(f"{scenario}, {peer}: {result.cpu_us:.2f} µs a reading", file=sys.stderr)
    table = report.markdown(results)
    print(table)
    (arguments.out / "throughput.md").write_text(table, encoding="utf-8")
    if set(arguments.scenarios) != {"workers"}:
        report.chart(results, arguments.out / "throughput.svg")


if __name__ == "__main__":
    main()
