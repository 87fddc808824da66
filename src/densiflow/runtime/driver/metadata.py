"""Which brokers there are, which topics, and who leads each partition."""

import base64
from collections.abc import Collection
from typing import NamedTuple

from densiflow.runtime.driver.wire import Call, Reader, Versions, Writer, newest

Address = tuple[str, int]
NO_TOPIC_ID = "A" * 22
"""What stands for the id of a topic where the broker has none to give."""
_METADATA = 3
_WITH_EPOCHS, _WITH_IDS = 7, 10


class Leader(NamedTuple):
    node: int
    epoch: int


class Topic(NamedTuple):
    uuid: bytes
    id: str
    """`uuid` as librdkafka spells it, which is how stored state has it."""
    leaders: dict[int, Leader]


class Metadata(NamedTuple):
    brokers: dict[int, Address]
    topics: dict[str, Topic]
    errors: dict[str, int]
    """The codes of the topics that were asked for and not given."""


def are_other_topics(one_id: str, other_id: str) -> bool:
    """A missing id says nothing: a topic gains one when its cluster is upgraded, one broker at a time."""
    return one_id != other_id and {one_id, other_id}.isdisjoint({"", NO_TOPIC_ID})


def metadata_request(names: Collection[str] | None, versions: Versions) -> Call[Metadata]:
    """For these topics, or for all. It never creates one."""
    version = newest(versions, _METADATA, _WITH_IDS, _WITH_EPOCHS, 4)
    body = Writer(flexible=version == _WITH_IDS).count(-1 if names is None else len(names))
    for name in names or ():
        (body.numbers("16x") if body.flexible else body).text(name).no_tags()
    body.numbers("3x" if body.flexible else "x").no_tags()
    return Call(_METADATA, version, body, lambda answer: _read(answer, version))


def _read(answer: Reader, version: int) -> Metadata:
    found = Metadata({}, {}, {})
    answer.numbers("i")  # The throttle time.
    for _ in range(answer.count()):
        (node,), host, (port,) = answer.numbers("i"), answer.text(), answer.numbers("i")
        found.brokers[node] = host, port
        answer.text()  # The rack.
        answer.tags()
    answer.text()  # The cluster's id.
    answer.numbers("i")  # The controller.
    for _ in range(answer.count()):
        (code,), name = answer.numbers("h"), answer.text()
        uuid = answer.numbers("16s")[0] if version >= _WITH_IDS else bytes(16)
        answer.numbers("?")  # Whether it is Kafka's own.
        leaders = dict(_read_partition(answer, version) for _ in range(answer.count()))
        if version >= _WITH_IDS:
            answer.numbers("i")  # The client's rights.
            answer.tags()
        if code or not leaders:
            found.errors[name] = code
        else:
            found.topics[name] = Topic(uuid, base64.b64encode(uuid).decode().rstrip("="), leaders)
    return found


def _read_partition(answer: Reader, version: int) -> tuple[int, Leader]:
    with_epochs = version >= _WITH_EPOCHS
    number, node, epoch = answer.numbers("2xiii") if with_epochs else (*answer.numbers("2xii"), -1)
    for _ in range(3 if with_epochs else 2):  # Lists of replicas: all, those in sync, and those offline.
        answer.take(4 * answer.count())
    answer.tags()
    return number, Leader(node, epoch)
