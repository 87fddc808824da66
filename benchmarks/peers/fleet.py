"""Simulated slow sensors, which take turns to report."""

import math
import time

import numpy as np
from confluent_kafka import Producer

_READING = b'{"sensor":"%b","value":%.3f,"time":%.3f,"group":"%b"}'


class Fleet:
    """Reading k is from sensor k % sensors, at `start_s` + k × interval / sensors."""

    def __init__(
        self, broker: str, topic: str, sensors: int, interval_s: float, history_s: float,
        *, group: int = 0, correlation: float = 0.0, seed: int = 0,
    ) -> None:  # fmt: skip
        self.sensors, self.sent, self._topic = sensors, 0, topic
        self._step_s, self._start_s = interval_s / sensors, time.time() - history_s
        self._names = [b"pump-%d" % number for number in range(self.sensors)]
        self._groups = [b"line-%d" % (number // (group or self.sensors)) for number in range(self.sensors)]
        self._random = np.random.default_rng(seed)
        self._level, self._spread = self._random.uniform((20, 0.5), (60, 3), (self.sensors, 2)).T
        self._memory, self._noise = correlation, self._random.normal(size=self.sensors)
        config = {"bootstrap.servers": broker, "partitioner": "murmur2_random", "enable.idempotence": True}
        self._producer = Producer(config)

    def due(self, time_s: float) -> int:
        """How many readings come before that time."""
        return max(math.ceil((time_s - self._start_s) / self._step_s), 0)

    def send_until_now(self) -> None:
        self.send_until(self.due(time.time()))

    def send_until(self, stop: int) -> None:
        produce = self._producer.produce
        while self.sent < stop:
            first = self.sent % self.sensors
            part = slice(first, min(first + stop - self.sent, first + 50_000, self.sensors))
            fresh = self._random.normal(size=part.stop - first) * math.sqrt(1 - self._memory**2)
            self._noise[part] = self._memory * self._noise[part] + fresh
            values = self._level[part] + self._spread[part] * self._noise[part]
            times = (
                np.floor(1000 * (self._start_s + (self.sent + np.arange(len(values))) * self._step_s)) / 1000
            )
            for reading in zip(
                self._names[part], values.tolist(), times.tolist(), self._groups[part], strict=True
            ):
                produce(self._topic, _READING % reading, reading[0])
            self.sent += len(values)
            self._producer.poll(0)
            if len(self._producer) > 40_000:
                self._producer.flush()

    def flush(self) -> None:
        self._producer.flush()

    def totals_before(self, time_s: float) -> np.ndarray:
        return (self.due(time_s) - np.arange(self.sensors) + self.sensors - 1) // self.sensors
