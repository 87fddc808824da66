"""Workers that route, release and count as real ones do, over logs in memory, in a random order of steps."""

import math
from collections import deque

import numpy as np

from densiflow.models.readings import Decoded, Origin, Readings, select
from densiflow.models.stages.density import DensityStage, SensorBudget
from densiflow.models.stages.inbox import Inbox
from densiflow.models.stages.peers import PeerStage
from densiflow.models.stages.route import Release, Router, encode_record
from densiflow.models.stages.watermarks import Progress, Watermarks, progress_of
from testkit.sensors import Collected

MAX_SKEW_S = 300.0


class Source:
    """A partition, of whose readings the first `end` have been written."""

    def __init__(self, topic, partition, readings):
        columns = readings.stream, readings.time, np.arange(len(readings)), readings.value
        self.key, self.origin = (topic, partition), Origin(topic, partition)
        self.readings = Readings(readings.streams, *columns)
        self.end = self.position = self.committed = 0
        self.progress, self.stops = -math.inf, deque()


class StatePartition:
    def __init__(self, rules, sink):
        self.rules, self.sink, self.log, self.stored = rules, sink, [], {}
        self.position = self.saved = 0
        self.restart(0.0)

    def apply(self, count, now):
        for _ in range(min(count, len(self.log) - self.position)):
            self._apply(self.log[self.position], now, quiet=False)
            self.position += 1

    def checkpoint(self):
        stored = self.stored | dict(self.stage.changes()) | dict(self.inbox.changes())
        self.stored, self.saved = {key: value for key, value in stored.items() if value}, self.position

    def restart(self, now):
        stored = dict(self.stored)
        self.inbox, self.stage = Inbox(stored), DensityStage(self.rules, SensorBudget(100))
        self.stage.restore(stored)
        for record in self.log[self.saved : self.position]:
            self._apply(record, now, quiet=True)

    def _apply(self, record, now, quiet):
        if released := self.inbox.receive(record, len(self.stage)).released:
            readings, origins, vouched = released
            self.stage.apply(readings, origins, now, self.sink, quiet, vouched=vouched)


class Worker:
    def __init__(self, fleet, sources):
        self.fleet, self.sources = fleet, sources
        self.restart()

    def restart(self):
        self.watermarks, self.router = Watermarks(MAX_SKEW_S), Router(len(self.fleet.states))
        self.watermarks.follow([source.key for source in self.fleet.sources], self.fleet.now)
        for source in self.sources:
            source.position, source.progress, source.stops = source.committed, -math.inf, deque()
            self.watermarks.open(source.key, source.position, self.fleet.now)

    def route(self, source, count):
        stop, now = min(source.position + min(count, self.watermarks.share), source.end), self.fleet.now
        if stop == source.position or self.watermarks.is_ahead(source.key):
            return
        readings = select(source.readings, np.arange(source.position, stop))
        for number, pack in self.router.route(source.origin, Decoded(readings)):
            self.fleet.states[number].log.append(pack)
        self.watermarks.wait(source.origin, stop, readings, progress := progress_of(readings), now)
        source.position, source.progress = stop, self.watermarks.move(source.key, stop, progress, now)
        source.stops.append(stop)

    def measure(self):
        self.watermarks.note_ends({source.key: source.end for source in self.fleet.sources}, self.fleet.now)

    def tell(self):
        for source in self.sources:
            held = self.watermarks.is_ahead(source.key)
            for worker in self.fleet.workers:
                worker.watermarks.hear(
                    Progress(*source.key, source.position, source.progress, held), self.fleet.now
                )

    def release(self):
        if dues := self.watermarks.release(self.fleet.now):
            for state in self.fleet.states:
                state.log.append(encode_record(Release(dues)))

    def commit(self):
        for source in self.sources:
            while source.stops and source.stops[0] < self.watermarks.waits_from(source.key):
                source.committed = source.stops.popleft()


class Fleet:
    def __init__(self, rules, sources, workers, state_partitions, now):
        self.sources, self.now, self.sink = sources, now, Collected()
        self.states = [StatePartition(rules, self.sink) for _ in range(state_partitions)]
        self.workers = [Worker(self, sources[first::workers]) for first in range(workers)]
        self.peers, self.most_waiting = PeerStage(rules), 0

    def run(self, random, batch, backlog):
        """The share `backlog` of the time has been written before the workers start. Returns all records."""
        times = np.concatenate([source.readings.time for source in self.sources])
        written_to, span = times.min() + backlog * np.ptp(times), np.ptp(times)
        paces = {source.key: random.choice([0.05, 0.3, 1.0]) for source in self.sources}
        while any(source.committed < len(source.readings) for source in self.sources):
            self.now += 0.01
            written_to += random.exponential(span / 500)
            for source in self.sources:
                source.end = int(np.searchsorted(source.readings.time, written_to, "right"))
            worker = self.workers[random.integers(len(self.workers))]
            for source in worker.sources:
                if random.random() < paces[source.key]:
                    worker.route(source, int(random.integers(1, batch + 1)))
            self._maybe(random, 0.3, worker.measure, worker.tell, worker.release, worker.commit)
            self._maybe(random, 0.01, worker.restart)
            state = self.states[random.integers(len(self.states))]
            state.apply(random.integers(30), self.now)
            self.most_waiting = max(self.most_waiting, sum(len(one.inbox.waiting) for one in self.states))
            self._maybe(random, 0.03, state.checkpoint, lambda state=state: state.restart(self.now))
            self._maybe(random, 0.05, lambda worker=worker: self._judge(worker))
        self._apply_logs()
        for state in self.states:
            assert not state.inbox.waiting
            state.stage.conclude(self.now, self.sink)
        self._apply_logs()
        for second in range(20):
            self.peers.tick(self.now + second, self.sink, math.inf)
        return self.sink.records

    def _maybe(self, random, chance, *steps):
        for step in steps:
            if random.random() < chance:
                step()

    def _judge(self, worker):
        """The alerts get a watermark once all that it has released has passed the density stage."""
        if slowest := worker.watermarks.slowest(self.now):
            for step in (Worker.measure, Worker.tell, Worker.release):
                for one in self.workers:
                    step(one)
            self._apply_logs()
            self.peers.tick(self.now, self.sink, slowest[1])

    def _apply_logs(self):
        for state in self.states:
            state.apply(len(state.log), self.now)
        for digest in self.sink.digests:
            self.peers.apply(digest, self.now, self.sink)
        self.sink.digests.clear()
