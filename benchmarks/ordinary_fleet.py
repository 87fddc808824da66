"""A fleet of slow simulated sensors, in real time on real Kafka: `python -m benchmarks.ordinary_fleet`.

All peers run at once, read one input topic, and count exactly once. `alone` is densiflow making densities
alone, which is the job of Kafka Streams and Flink. A backlog fills their windows; that is not measured. Then
the sensors report in real time, evenly spread over their interval, and each sub-window of three minutes is
one measurement. The run fails unless the last snapshots have exactly the readings sent.
"""

import argparse
import statistics
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path

import numpy as np
from confluent_kafka import Consumer, ConsumerGroupTopicPartitions, TopicPartition
from confluent_kafka.admin import AdminClient, OffsetSpec

from benchmarks.peers.disk import DiskUse
from benchmarks.peers.fleet import Fleet
from benchmarks.peers.harness import new_app
from benchmarks.peers.job import PARTITIONS, sensor_number, total_of
from benchmarks.peers.launch import PEERS
from benchmarks.peers.processes import Process
from benchmarks.peers.window import SUB_WINDOW_S
from densiflow.local.kafka import LocalKafka

_SEND_EVERY_S, _SAMPLE_EVERY_S = 0.02, 2.0
_IDLE_S, _SETTLE_S, _PATIENCE_S = 20.0, 15.0, 900.0
_OURS, _THEIRS = ["densiflow", "alone"], ["streams", "flink"]


@dataclass
class Run:
    peer: str
    title: str
    app: str
    process: Process
    disk: DiskUse
    idle_share: float = 0.0
    idle_bytes: int = 0
    peak_bytes: int = 0
    marks: list[tuple[float, Counter[str]]] = field(default_factory=list)
    """CPU seconds and bytes by topic: at the start, after each round, and before and after the clean stop."""
    lags: list[int] = field(default_factory=list)

    def mark(self) -> None:
        self.marks.append((self.process.cpu_s(), self.disk.by_topic()))


class Bench:
    def __init__(self, options: argparse.Namespace, stack: ExitStack) -> None:
        kafka, folder = (
            stack.enter_context(LocalKafka()),
            Path(stack.enter_context(tempfile.TemporaryDirectory())),
        )
        self.broker, self.options, self.runs = kafka.address, options, []
        self.admin = AdminClient({"bootstrap.servers": self.broker})
        stack.callback(delattr, self, "admin")  # It can hang when it ends after its broker.
        source = stack.enter_context(new_app(self.broker))
        self.topic, self.input, self.input_marks = (
            f"{source}.input",
            DiskUse(kafka.data_dir / "topics", source),
            [],
        )
        for peer, python in [
            *((peer, None) for peer in options.peers),
            *(("densiflow", p) for p in options.also),
        ]:
            app = stack.enter_context(new_app(self.broker))
            command = PEERS[peer].command(self.broker, app, str(folder / app))
            command = [self.topic if word == f"{app}.input" else word for word in command]
            command[0] = python or command[0]
            process = stack.enter_context(closing(Process(command, folder / f"{app}.log")))
            disk = DiskUse(kafka.data_dir / "topics", app, folder / app)
            self.runs.append(Run(peer, python or PEERS[peer].title, app, process, disk))

    def measure_idle(self) -> None:
        self._until(lambda: all(self._has_started(run) for run in self.runs))
        time.sleep(_SETTLE_S)
        before = [run.process.cpu_s() for run in self.runs]
        time.sleep(_IDLE_S)
        for run, cpu_s in zip(self.runs, before, strict=True):
            run.idle_share, run.idle_bytes = (
                (run.process.cpu_s() - cpu_s) / _IDLE_S,
                run.process.resident_bytes(),
            )

    def measure_fleet(self) -> int:
        """Returns the readings of a round."""
        options = self.options
        fleet = Fleet(
            self.broker, self.topic, options.sensors, options.interval, options.history,
            group=options.group, correlation=options.correlation, seed=options.seed,
        )  # fmt: skip
        if self.options.history:
            nearly_level = fleet.due(time.time()) - fleet.due(time.time() - 2 * _SETTLE_S)
            fleet.send_until_now()
            self._until(lambda: all(self._lag(run) < nearly_level for run in self.runs), fleet)
            self._live(fleet, 3 * _SETTLE_S)
        for run in self.runs:
            run.peak_bytes = 0
        for number in range(self.options.rounds + 1):
            if number == self.options.rounds:
                watchers = [self._watch(run.app) for run in self.runs]
            self._live(fleet, SUB_WINDOW_S if number else 0)
            self.input_marks.append(self.input.by_topic().total())
            for run in self.runs:
                run.mark()
                run.lags.append(self._lag(run))
            print(f"round {number}: lag {[run.lags[-1] for run in self.runs]}", file=sys.stderr)
        # The last boundary that every sensor has passed since the watchers began.
        boundary_s = time.time() // SUB_WINDOW_S * SUB_WINDOW_S
        self._live(fleet, boundary_s + self.options.interval + 1 - time.time())
        fleet.flush()
        for run, watcher in zip(self.runs, watchers, strict=True):
            self._check(run, watcher, fleet.totals_before(boundary_s))
        return round(fleet.sensors * SUB_WINDOW_S / self.options.interval)

    def stop(self) -> None:
        for run in self.runs:
            run.mark()
            run.process.root.terminate()
            while run.process.running:
                run.disk.by_topic()
                time.sleep(0.1)
            run.mark()

    def _live(self, fleet: Fleet, seconds: float) -> None:
        end_s, sampled_s = time.monotonic() + seconds, 0.0
        while time.monotonic() < end_s:
            fleet.send_until_now()
            time.sleep(_SEND_EVERY_S)
            if time.monotonic() > sampled_s + _SAMPLE_EVERY_S:
                sampled_s = time.monotonic()
                for run in self.runs:
                    run.peak_bytes = max(run.peak_bytes, run.process.resident_bytes())
                    run.disk.by_topic()

    def _until(self, condition, fleet: Fleet | None = None) -> None:
        deadline = time.monotonic() + _PATIENCE_S
        while not condition():
            if time.monotonic() > deadline or not all(run.process.running for run in self.runs):
                sys.exit(
                    "\n".join(
                        ["A peer ended or stalled:", *(run.process.log.read_text() for run in self.runs)]
                    )
                )
            self._live(fleet, _SAMPLE_EVERY_S) if fleet else time.sleep(1)

    def _has_started(self, run: Run) -> bool:
        if started := PEERS[run.peer].started:
            return started in run.process.log.read_text()
        answer = self.admin.describe_consumer_groups([run.app], request_timeout=5)[run.app]
        return not answer.exception() and bool(answer.result().members)  # A new broker has no coordinator.

    def _lag(self, run: Run) -> int:
        """Records past the group's offsets. Flink commits those only with a checkpoint."""
        group = self.admin.list_consumer_group_offsets([ConsumerGroupTopicPartitions(run.app)])[
            run.app
        ].result()
        offsets = {(self.topic, number): 0 for number in range(PARTITIONS)}
        offsets |= {(at.topic, at.partition): at.offset for at in group.topic_partitions}
        ends = self.admin.list_offsets({TopicPartition(*place): OffsetSpec.latest() for place in offsets})
        lags = {at: end.result().offset - offsets[at.topic, at.partition] for at, end in ends.items()}
        # An internal record holds many readings.
        return sum(lag * (1 if at.topic == self.topic else 100) for at, lag in lags.items())

    def _watch(self, app: str) -> Consumer:
        watcher = Consumer(
            {"bootstrap.servers": self.broker, "group.id": f"{app}-watch", "enable.auto.commit": False}
        )
        places = [TopicPartition(f"{app}.density", number) for number in range(PARTITIONS)]
        watcher.assign(
            [TopicPartition(at.topic, at.partition, watcher.get_watermark_offsets(at)[1]) for at in places]
        )
        return watcher

    def _check(self, run: Run, watcher: Consumer, totals: np.ndarray) -> None:
        seen = np.zeros(len(totals), bool)
        with closing(watcher):
            while not seen.all() and (messages := watcher.consume(10_000, 30)):
                for message in messages:
                    if not message.error() and message.value():
                        number = sensor_number(message.key())
                        seen[number] |= total_of(message.value()) == totals[number]
        if not seen.all():
            sys.exit(f"{run.title} has no snapshot with the right total for {(~seen).sum():,} sensors")


def report(bench: Bench, readings: int) -> None:
    options, input_bytes = bench.options, statistics.median(np.diff(bench.input_marks)) / readings
    print(
        f"{options.sensors:,} sensors, a reading every {options.interval:g} s, of {input_bytes:.0f} bytes\n"
    )
    print(
        "| Peer | CPU µs a reading (range) | Bytes written a reading | With the clean stop: µs, bytes ",
        end="",
    )
    print("| Peak MB | KB a sensor above idle | Idle, % of a core |\n|---|--:|--:|--:|--:|--:|--:|")
    medians = []
    for run in bench.runs:
        cpu = np.diff([cpu_s for cpu_s, _ in run.marks]) * 1e6 / readings
        medians.append((run, np.median(cpu[:-2])))
        written = np.diff([sizes.total() for _, sizes in run.marks]) / readings
        in_all = [(figures[:-2].sum() + figures[-1]) / options.rounds for figures in (cpu, written)]
        print(
            f"| {run.title} | {np.median(cpu[:-2]):.1f} ({cpu[:-2].min():.1f}–{cpu[:-2].max():.1f}) "
            f"| {np.median(written[:-2]):.0f} | {in_all[0]:.1f}, {in_all[1]:.0f} "
            f"| {run.peak_bytes / 1e6:,.0f} "
            f"| {(run.peak_bytes - run.idle_bytes) / 1e3 / options.sensors:.1f} "
            f"| {100 * run.idle_share:.1f} |"
        )
    for (ours, our_us), (theirs, their_us) in product(medians, medians):
        if ours.peer in _OURS and theirs.peer in _THEIRS:
            print(f"\nCPU of {ours.title} / {theirs.title}: {our_us / their_us:.2f}")
    for run in bench.runs:
        sizes = run.marks[options.rounds][1] - run.marks[0][1]
        each = (
            f"{name.removeprefix(run.app)[1:]} {size / readings / options.rounds:.0f}"
            for name, size in sizes.most_common()
        )
        print(f"\n{run.title}, bytes a reading: {', '.join(each)}. Lag after each round: {run.lags[1:]}")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--peers", nargs="+", choices=_OURS + _THEIRS, default=_OURS + _THEIRS)
    add("--also", nargs="+", default=[], metavar="PYTHON", help="the interpreter of another densiflow")
    add("--sensors", type=int, default=50_000)
    add("--interval", type=float, default=10, help="seconds between a sensor's readings, at most 170")
    add("--group", type=int, default=0, help="sensors in a group (default: all in one)")
    add("--history", type=float, default=3600, help="seconds of backlog that fill the windows")
    add("--correlation", type=float, default=0, help="of a sensor's consecutive readings")
    add("--rounds", type=int, default=3)
    add("--seed", type=int, default=0)
    with ExitStack() as stack:
        bench = Bench(parser.parse_args(), stack)
        bench.measure_idle()
        readings = bench.measure_fleet()
        bench.stop()
        report(bench, readings)


if __name__ == "__main__":
    main()
