"""Simulated readings for the fault harness, sent in every way that producers do, and a tally of them."""

import json
import random
import threading
import time
from collections import Counter, defaultdict

from confluent_kafka import Producer

START_S, WINDOW_S = 1_767_225_600, 500
KEYED, TRANSACTIONAL, UNKEYED, FLEETING = (
    [f"{kind}-{i}" for i in range(count)]
    for kind, count in (("keyed", 24), ("transactional", 8), ("unkeyed", 8), ("fleeting", 6))
)


class Feeder(threading.Thread):
    """Each step is one second of event time, and one reading from every lasting sensor."""

    def __init__(self, broker, topics, seed, steps_per_s):
        super().__init__(daemon=True)
        self.totals = Counter()
        self.ordered = []
        """The readings of sensors that keep to one partition, whose order is therefore known."""
        self.windows = defaultdict(list)
        """Every sensor's values, by its name and the start of their whole window."""
        self.unreadable = 0
        self.between_transactions = threading.Lock()
        """Hold it to keep transactions back. Their readings wait, and the others go on."""
        self._waiting = []
        self._topics = topics
        self._random = random.Random(seed)
        self._steps_per_s = steps_per_s
        self._step = 0
        self._stopping = threading.Event()
        self._errors = []
        config = {"bootstrap.servers": broker, "log_level": 0, "enable.idempotence": True}
        self._plain = Producer(config | {"message.timeout.ms": 0, "queue.buffering.max.messages": 0})
        self._transactional = Producer(config | {"transactional.id": f"{topics[0]}-feeder"})
        self._transactional.init_transactions(60)

    def run(self):
        try:
            for sensor in FLEETING:
                self._produce(self._plain, self._topics[0], sensor, self._reading(sensor, "fleeting"))
            began = time.monotonic()
            while not self._stopping.wait(0.2):
                self.feed(max(1, int((time.monotonic() - began) * self._steps_per_s) - self._step))
        except Exception as error:
            self._errors.append(error)

    def finish(self, at_least):
        self._stopping.set()
        self.join()
        while self.totals.total() < at_least:
            self.feed(200)
        self.flush()

    def flush(self):
        assert self._plain.flush(120) == 0 and not self._errors, self._errors

    def feed(self, steps):
        committed = self._waiting
        for _ in range(steps):
            self._step += 1
            for sensor in KEYED:
                self._produce(self._plain, self._topics[0], sensor, self._count(sensor, "ordered"))
            for sensor in UNKEYED:
                self._produce(
                    self._plain, self._random.choice(self._topics), None, self._count(sensor, "unordered")
                )
            committed += [self._count(sensor, "ordered") for sensor in TRANSACTIONAL]
        self.unreadable += 1
        self._plain.produce(self._random.choice(self._topics), b"not JSON", on_delivery=self._delivered)
        self._plain.poll(0)
        if self.between_transactions.acquire(blocking=False):
            try:
                if self._random.random() < 0.3:
                    self._transact([reading | {"value": 1e6} for reading in committed], commit=False)
                self._transact(committed, commit=True)
                committed.clear()
            finally:
                self.between_transactions.release()

    def _transact(self, readings, commit):
        producer = self._transactional
        producer.begin_transaction()
        for reading in readings:
            producer.produce(self._topics[1], json.dumps(reading), reading["sensor"])
        producer.flush(60)
        (producer.commit_transaction if commit else producer.abort_transaction)(60)
        time.sleep(0.01)

    def _count(self, sensor, group):
        reading = self._reading(sensor, group)
        self.totals[sensor] += 1
        self.windows[sensor, reading["time"] // WINDOW_S * WINDOW_S].append(reading["value"])
        if group == "ordered":
            self.ordered.append(reading)
        return reading

    def _reading(self, sensor, group):
        # One sensor sticks and comes free by turns, so that alerts fire and resolve all through the run.
        stuck = sensor == KEYED[0] and self._step // 1500 % 2 == 1
        value = 20.0 if stuck else round(self._random.gauss(20, 1), 4)
        return {"sensor": sensor, "value": value, "time": START_S + self._step, "group": group}

    def _produce(self, producer, topic, key, reading):
        producer.produce(topic, json.dumps(reading), key, on_delivery=self._delivered)

    def _delivered(self, error, message):
        if error:
            self._errors.append(error)
