"""Things to do to a real broker that confluent-kafka has no call for."""

import socket
import struct
import time
from contextlib import contextmanager

import google_crc32c
from confluent_kafka import Producer

PRODUCE, FIND_COORDINATOR, ALTER_REASSIGNMENTS, ALTER_QUOTAS = 0, 10, 45, 49


def ask(address, key, version, body):
    """One request, whose header names no client. Gives the answer after its correlation id."""
    host, port = address.split(":")
    request = struct.pack(">hhih", key, version, 0, 0) + body
    with socket.create_connection((host, int(port)), 60) as link, link.makefile("rb") as answer:
        link.sendall(struct.pack(">i", len(request)) + request)
        return answer.read(int.from_bytes(answer.read(4)))[4:]


def text(words):
    return struct.pack(">h", len(words)) + words.encode()


def coordinator(address, name, *, of_transactions):
    """The node's number, or -1."""
    answer = ask(address, FIND_COORDINATOR, 1, text(name) + bytes([of_transactions]))
    return struct.unpack_from(">i", answer, 8 + max(0, *struct.unpack_from(">h", answer, 6)))[0]


def reassign(address, replicas_by_partition):
    """In this request a length is one byte, and one too many. Each structure ends in a 0."""
    for (topic, number), replicas in replicas_by_partition.items():
        partition = struct.pack(f">iB{len(replicas)}ix", number, len(replicas) + 1, *replicas)
        body = struct.pack(">xiBB", 30_000, 2, len(topic) + 1) + topic.encode() + b"\2" + partition + b"\0\0"
        assert ask(address, ALTER_REASSIGNMENTS, 0, body)[5:7] == b"\0\0"


@contextmanager
def quota(address, client, name, bytes_a_second):
    """`name` is producer_byte_rate or consumer_byte_rate."""

    def alter(remove):
        entity = struct.pack(">ii", 1, 1) + text("client-id") + text(client)
        change = struct.pack(">i", 1) + text(name) + struct.pack(">d??", bytes_a_second, remove, False)
        assert ask(address, ALTER_QUOTAS, 0, entity + change)[8:10] == b"\0\0"

    alter(remove=False)
    try:
        yield
    finally:
        alter(remove=True)


def send_with_header(address, topic, value, name, header):
    """To partition 0. The name is bytes, which no client allows. A short length is one byte, doubled."""
    record = b"\0\0\0\1%c%b\2%c%b%c%b" % (2 * len(value), value, 2 * len(name), name, 2 * len(header), header)
    now_ms = int(time.time() * 1000)
    checked = struct.pack(">hiqqqhiiB", 0, 0, now_ms, now_ms, -1, -1, -1, 1, 2 * len(record)) + record
    batch = struct.pack(">qiiBI", 0, len(checked) + 9, -1, 2, google_crc32c.value(checked)) + checked
    body = (
        struct.pack(">hhii", -1, -1, 30_000, 1) + text(topic) + struct.pack(">iii", 1, 0, len(batch)) + batch
    )
    assert ask(address, PRODUCE, 3, body)[14 + len(topic) :][:2] == b"\0\0"


def lose_tail(kafka, topic, offset):
    """Crash a node, and cut partition 0 short at an offset, as if the rest had not reached its disk."""
    kafka.kill()
    (segment,) = (kafka.data_dir / "topics" / f"{topic}-0").glob("*.log")
    data, kept = segment.read_bytes(), 0
    while kept < len(data):
        first, size, last = struct.unpack_from(">qi11xi", data, kept)
        if first + last >= offset:
            break
        kept += 12 + size
    segment.write_bytes(data[:kept])
    kafka.start()


@contextmanager
def open_transaction(broker, topic):
    """Another program's transaction on partition 0, aborted on leaving."""
    config = {"transactional.id": f"stranger-{topic}", "transaction.timeout.ms": 600_000, "log_level": 0}
    producer = Producer({"bootstrap.servers": broker, **config})
    producer.init_transactions(60)
    producer.begin_transaction()
    producer.produce(topic, b"stray", b"stray", 0)
    assert producer.flush(60) == 0
    try:
        yield
    finally:
        producer.abort_transaction(60)
