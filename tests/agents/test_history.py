"""A simulated month through a worker and real Kafka, read back after compaction and a restart of both."""

import json
import time

import numpy as np
import pytest
from typer.testing import CliRunner

from densiflow import Density
from densiflow.cli.main import app as densiflow
from densiflow.kafka import sensor_log
from densiflow.local.kafka import LocalKafka
from testkit.topics import configure_topic, newest, read_all, send, wait_for_totals
from testkit.workers import wait_for
from tests.support.forks import ForkedWorker

SENSORS, DAYS, A_DAY, DAY_S = 12, 30, 720, 86_400
SETTINGS = {"partitions": 8, "refresh": None}


def month(start_s):
    """Each sensor follows the day, round a level that changes daily."""
    rng, steps = np.random.default_rng(0), np.arange(DAYS * A_DAY)
    levels = rng.normal(20, 2, (SENSORS, DAYS)).repeat(A_DAY, axis=1)
    values = levels + 3 * np.sin(steps * 2 * np.pi / A_DAY) + rng.normal(0, 0.5, levels.shape)
    return start_s + steps * (DAY_S // A_DAY), values.round(3)


def messages(times, values):
    for at, column in zip(times.tolist(), values.T.tolist(), strict=True):
        for sensor, value in enumerate(column):
            yield b'{"sensor":"s%d","value":%r,"time":%d}' % (sensor, value, at)


@pytest.fixture
def received(monkeypatch):
    """The bytes that each reader got from brokers, by librdkafka's own count."""
    totals, config_of, close = {}, sensor_log.client_config, sensor_log.SensorLog.close
    reports = []

    def note(text):
        reports.append(report := json.loads(text))
        totals[report["name"]] = report["rx_bytes"]

    def close_after_a_report(log):
        reports.clear()
        while len(reports) < 2:
            log._consumer.poll(0)
            time.sleep(0.05)
        close(log)

    statistics = {"statistics.interval.ms": 100, "stats_cb": note}
    monkeypatch.setattr(sensor_log, "client_config", lambda settings: config_of(settings) | statistics)
    monkeypatch.setattr(sensor_log.SensorLog, "close", close_after_a_report)
    return totals


@pytest.mark.long
@pytest.mark.kafka
@pytest.mark.timeout(600)
def test_one_day_of_a_month_is_right_and_takes_a_small_part_of_the_topic(received):
    start_s = int(time.time() // DAY_S - DAYS) * DAY_S
    times, values = month(start_s)
    with LocalKafka(properties={"log.cleaner.backoff.ms": 200}) as kafka:
        broker, flags = kafka.address, ("--topic", "in", "--every", "1h")
        with ForkedWorker(broker, "app", *flags, **SETTINGS) as worker:
            worker.ready()
            configure_topic(broker, "app.density", segment_ms=100, min_cleanable_dirty_ratio=0.01)
            send(broker, "in", messages(times, values), partition=0)
            wait_for_totals(broker, "app", {f"s{i}": len(times) for i in range(SENSORS)}, timeout_s=200)
            wait_for(lambda: len(read_all(broker, "app.density")) < SENSORS * DAYS * 24 / 2, "compaction")
            assert worker.stop() == 0
        kafka.stop()
        kafka.start()
        with ForkedWorker(broker, "app", *flags, **SETTINGS) as worker:
            worker.ready()
            stored = sum(log.stat().st_size for log in kafka.data_dir.glob("topics/app.history-*/*.log"))
            for sensor, day in ((0, 0), (3, 8), (7, 17), (11, 28)):
                received.clear()
                span = ["--from", str(start_s + day * DAY_S), "--to", str(start_s + (day + 1) * DAY_S)]
                words = ["show", f"s{sensor}", *span, "--json", "--broker", broker, "--app", "app"]
                record = json.loads(CliRunner().invoke(densiflow, words, catch_exceptions=False).output)
                readings = np.sort(values[sensor, day * A_DAY : (day + 1) * A_DAY])
                gaps = Density.from_record(record).cdf(readings) - (np.arange(A_DAY) + 0.5) / A_DAY
                error, share = np.abs(gaps).max() + 0.5 / A_DAY, sum(received.values()) / stored
                print(f"day {day}: CDF within {error:.4f}, from {share:.1%} of {stored:,} bytes")
                assert (record["windows"], record["count"]) == (24, A_DAY)
                assert error < 0.02 and 0 < share < 0.05
            assert newest(broker, "app.groups").popitem()[1]["sensors"] == SENSORS
