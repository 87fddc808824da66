"""A Monitor inside a plain Kafka consumer. It prints alerts, and goes on where it stopped.

python examples/monitor_consumer.py --broker 127.0.0.1:9092 --topic sensors.readings --state monitor.pickle

Each message is JSON with a sensor, a time and a value. It needs pandas.
"""

import argparse
import contextlib
import json
import pickle
import time
from pathlib import Path

import pandas as pd
from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaException, TopicPartition

from densiflow import Monitor

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--broker", default="127.0.0.1:9092")
parser.add_argument("--topic", default="sensors.readings")
parser.add_argument("--window", default="1h")
parser.add_argument("--state", type=Path, required=True)
parser.add_argument("--save-every", type=float, default=30, metavar="SECONDS")
options = parser.parse_args()

# The offsets are saved with the Monitor, and not in Kafka, so that each reading counts exactly once.
if options.state.exists():
    monitor, offsets = pickle.loads(options.state.read_bytes())
else:
    monitor, offsets = Monitor(options.window), {}

consumer = Consumer({"bootstrap.servers": options.broker, "group.id": "unused", "enable.auto.commit": False})
partitions = consumer.list_topics(options.topic, timeout=30).topics[options.topic].partitions
if not partitions:
    parser.error(f"there is no topic {options.topic}")
consumer.assign([TopicPartition(options.topic, n, offsets.get(n, OFFSET_BEGINNING)) for n in partitions])

saved_at = time.monotonic()
with contextlib.closing(consumer), contextlib.suppress(KeyboardInterrupt):
    while True:
        rows = []
        for message in consumer.consume(10_000, 1.0):
            if message.error():
                raise KafkaException(message.error())
            offsets[message.partition()] = message.offset() + 1
            try:
                rows.append({**json.loads(message.value())})
            except (ValueError, TypeError):
                print(f"offset {message.offset()} holds no JSON object", flush=True)
        result = monitor.feed(pd.DataFrame(rows, columns=["sensor", "time", "value"]))
        for alert in result.alerts.itertuples():
            print(f"{alert.sensor}: {alert.kind} {alert.state}. {alert.reason}", flush=True)
        if time.monotonic() >= saved_at + options.save_every:
            draft, saved_at = options.state.with_suffix(".draft"), time.monotonic()
            draft.write_bytes(pickle.dumps((monitor, offsets)))
            draft.replace(options.state)
