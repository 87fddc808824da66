"""Follow a density topic, and print each sensor's median and its chance of exceeding a limit.

python examples/consumer.py --broker 127.0.0.1:9092 --limit 25
"""

import argparse
import contextlib

from confluent_kafka import Consumer, KafkaException

from densiflow import Density

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--broker", default="127.0.0.1:9092")
parser.add_argument("--app", default="densiflow")
parser.add_argument("--limit", type=float, required=True)
options = parser.parse_args()

consumer = Consumer(
    {
        "bootstrap.servers": options.broker,
        "group.id": f"{options.app}-example",
        "auto.offset.reset": "earliest",
        "isolation.level": "read_committed",  # workers write in transactions
    }
)
consumer.subscribe([f"{options.app}.density"])

with contextlib.closing(consumer), contextlib.suppress(KeyboardInterrupt):
    while True:
        message = consumer.poll(0.5)
        if message is None:
            continue
        if message.error():
            raise KafkaException(message.error())
        sensor = message.key().decode()
        if message.value() is None:
            print(f"{sensor}: forgotten", flush=True)
            continue
        density = Density.from_record(message.value())
        print(f"{sensor}: median {density.median():.4g}, {density.sf(options.limit):.0%} above", flush=True)
