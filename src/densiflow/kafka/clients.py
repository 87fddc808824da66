"""confluent-kafka clients from the settings, and a first contact that explains its failure."""

import logging
import re
import socket
import time
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, Producer
from confluent_kafka.admin import AdminClient

from densiflow.config.settings import Settings
from densiflow.errors import DensiflowError
from densiflow.kafka.tokens import aws_token
from densiflow.kafka.topics import LEAST_BATCH_BYTES, RECORD_BYTES

CONNECT_TIMEOUT_S = 8.0
_ADVERTISED_TRIES = 4
_LOOK_UP_S = 1.0
_FAILOVER = {
    "socket.timeout.ms": 10_000,
    "socket.connection.setup.timeout.ms": 10_000,
    "topic.metadata.refresh.interval.ms": 5000,
    "coordinator.query.interval.ms": 5000,
    "reconnect.backoff.max.ms": 2000,
    "metadata.recovery.rebootstrap.trigger.ms": 30_000,
}
"""A broker that hangs closes no connection. These say how soon its successor is found and used."""
BATCHES = {"batch.size": LEAST_BATCH_BYTES}


def client_config(settings: Settings, defaults: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """What every client starts from, over the caller's `defaults`. It holds secrets: never log it.

    librdkafka's own lines go to the logger `densiflow.librdkafka`, and show only once logging is configured.
    """
    logger = logging.getLogger("densiflow.librdkafka")
    if not logger.handlers:
        logger.addHandler(logging.NullHandler())
        # All clients get the same properties, and each would name those that are for the other kind.
        logger.addFilter(lambda record: not record.getMessage().startswith("CONFWARN"))
    config: dict[str, Any] = {
        **_FAILOVER,
        **(defaults or {}),
        "bootstrap.servers": settings.broker,
        "client.id": settings.app,
        "group.id": settings.app,
        "allow.auto.create.topics": False,
        "logger": logger,
    }
    if region := settings.security.aws_region:
        aws_token(region)  # Inside the callback, a failure would reach the user only as a timeout.
        config["oauth_cb"] = lambda _: aws_token(region)
    properties = {name: value.get_secret_value() for name, value in settings.kafka.items()}
    return config | settings.security.librdkafka() | properties


def groupless_consumer(config: Mapping[str, Any], tuning: Mapping[str, Any] | None = None) -> Consumer:
    """Reads committed records from the partitions assigned to it, and signals the end of each.

    It joins no group and commits nothing by itself, though it has the name of the app's group.
    """
    return Consumer(
        {
            "fetch.queue.backoff.ms": 50,
            # librdkafka would pass over a batch that is damaged, or that unpacks to more than this.
            "check.crcs": True,
            "receive.message.max.bytes": 2**31 - 1,
            **config,
            "enable.auto.commit": False,
            "enable.auto.offset.store": False,
            "enable.partition.eof": True,
            "isolation.level": "read_committed",
            "auto.offset.reset": "earliest",
            **(tuning or {}),
        }
    )


def look_up(client: Consumer | Producer, topics: Iterable[str]) -> None:
    """Have a new client learn these topics' leaders now. By itself it would wait up to a second."""
    with suppress(KafkaException):
        for topic in topics:
            client.list_topics(topic, timeout=_LOOK_UP_S)


def send_now(producer: Producer, topic: str, records: Iterable[tuple[bytes | None, bytes | None]]) -> int:
    """Write keys and values to the topic's first partition, and wait for Kafka. Gives the last offset."""
    reports: list[tuple[KafkaError | None, Message]] = []
    look_up(producer, [topic])
    for key, value in records:
        producer.produce(topic, value, key, 0, on_delivery=lambda *report: reports.append(report))
    with fatal_errors():
        producer.flush()
    for error, _ in reports:
        if error:
            raise KafkaException(error)
    return max((message.offset() or 0 for _, message in reports), default=-1)


def patient_producer(settings: Settings) -> Producer:
    """For `send_now`. It keeps the order of its records, and gives up on each after half a minute."""
    defaults = {"compression.type": settings.compression, "message.max.bytes": RECORD_BYTES, **BATCHES}
    required = {"enable.idempotence": True, "message.timeout.ms": 30_000, "queue.buffering.max.messages": 0}
    return Producer(client_config(settings, defaults) | required)


@contextmanager
def fatal_errors() -> Iterator[None]:
    """Around a producer's calls. A fatal error comes as a SystemError if another callback ran after it."""
    try:
        yield
    except SystemError as error:
        cause = error.__cause__
        raise (
            cause if isinstance(cause, KafkaException) else KafkaException(KafkaError(KafkaError._FATAL))
        ) from None


def is_end(message: Message) -> bool:
    """Whether this is no record, but the signal that its partition has been read to the end."""
    error = message.error()
    return error is not None and error.code() == KafkaError._PARTITION_EOF


def checked(message: Message) -> Message:
    """A record or an end signal. Any other event is raised as a KafkaException."""
    if message.error() and not is_end(message):
        raise KafkaException(message.error())
    return message


def connect(settings: Settings, timeout_s: float = CONNECT_TIMEOUT_S) -> AdminClient:
    """An admin client that has reached the cluster, or one DensiflowError that says why not.

    A broker that is not there is waited for; one that turns the client away is not.
    """
    errors: deque[KafkaError] = deque(maxlen=100)
    config = client_config(settings)
    config.update(error_cb=errors.append, log_level=0)
    try:
        admin = AdminClient(config)
    except (KafkaException, TypeError, ValueError) as error:
        cause = error.args[0].str() if isinstance(error, KafkaException) else error
        raise DensiflowError(f"wrong setting: librdkafka refuses [kafka] or [security]: {cause}") from None
    deadline = time.monotonic() + timeout_s
    wait_s = 0.5
    while (left_s := deadline - time.monotonic()) > 0:
        try:
            cluster = admin.list_topics(timeout=min(wait_s, left_s))
        except KafkaException:
            admin.poll(0)
        else:
            _check_advertised(settings, [(str(node.host), node.port) for node in cluster.brokers.values()])
            return admin
        if refusal := next(filter(None, (_refusal(settings, error) for error in errors)), None):
            raise DensiflowError(refusal)
        wait_s *= 2
    raise DensiflowError(f"cannot reach Kafka at {settings.broker}: {_absence(settings, errors, timeout_s)}")


def _check_advertised(settings: Settings, addresses: Sequence[tuple[str, int]]) -> None:
    """Clients go on to the addresses that the cluster names, which may work only inside its own network."""
    tried = addresses[:_ADVERTISED_TRIES]
    for address in tried:
        with suppress(OSError), socket.create_connection(address, CONNECT_TIMEOUT_S / len(tried)):
            return
    if tried:
        names = ", ".join(f"{host}:{port}" for host, port in tried)
        raise DensiflowError(
            f"Kafka at {settings.broker} sends its clients on to {names}, which cannot be reached from here. "
            "Check the broker's advertised.listeners."
        )


def _refusal(settings: Settings, error: KafkaError) -> str | None:
    """The message for a failure that waiting will not cure."""
    security, kafka, text = settings.security, f"Kafka at {settings.broker}", _cause(error)
    if error.code() == KafkaError._AUTHENTICATION:
        if "Failed to acquire SASL OAUTHBEARER token" in text:
            return (
                f"the token issuer gave no token to {security.client_id!r}. Check security.token_url, "
                f"token_ca_file, client_id, client_secret and scope: {text.partition(': ')[2]}"
            )
        if "current SASL state" in text:
            return f"{kafka} takes no SASL login on this port. Check the port, or unset security.username."
        who = security.username or security.client_id or "the AWS identity"
        return f"{kafka} refused the credentials of {who!r} ({security.mechanism}): {text}"
    if "certificate verify failed" in text:
        return (
            f"the certificate of {kafka} is not trusted: it must be in date, name that host, and be signed "
            f"by an authority of {security.ca_file or 'this system (or set security.ca_file)'}"
        )
    if re.search(r"alert (certificate|bad certificate|unknown ca)", text):
        return f"{kafka} wants a client certificate that it trusts. Check security.cert_file."
    if error.code() == KafkaError._SSL:
        return f"cannot set up TLS with {kafka}: {text}"
    return None


def _absence(settings: Settings, errors: Sequence[KafkaError], timeout_s: float) -> str:
    causes = [_cause(error) for error in errors if error.code() != KafkaError._ALL_BROKERS_DOWN]
    if not errors:
        return f"no answer in {timeout_s:g} s. Check the address and any firewall."
    if not causes:
        # librdkafka gives no cause when the other side merely closes the connection.
        need = "a login (security.username)" if settings.security.encrypted else "TLS or a login (security.*)"
        return f"it closes every connection. It may need {need}, or not be Kafka."
    if "SSL handshake failed" in causes[-1]:
        return "it does not answer in TLS. Check the port; security.tls = false connects unencrypted."
    return f"{causes[-1]}. Check --broker, or start a local one with `densiflow broker`."


def _cause(error: KafkaError) -> str:
    """librdkafka's text, without the name and state of its connection."""
    return re.sub(r"^\S+/\w+: |Connect to \S+ failed: | \(after \d+ms in state .*", "", error.str())
