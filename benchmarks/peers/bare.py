"""The limit for a Python consumer: fetch, decode, keep nothing. It prints its count after each batch."""

import sys

import msgspec
from confluent_kafka import Consumer


class Reading(msgspec.Struct, gc=False):
    sensor: str
    value: float
    time: float
    group: str


def main(broker: str, app: str) -> None:
    config = {"group.id": app, "auto.offset.reset": "earliest", "fetch.queue.backoff.ms": 5}
    consumer = Consumer({"bootstrap.servers": broker, **config})
    consumer.subscribe([f"{app}.input"])
    decode, count = msgspec.json.Decoder(Reading).decode, 0
    while True:
        if messages := consumer.consume(2000, timeout=0.1):
            count += len([decode(message.value()) for message in messages if not message.error()])
            print(count, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
